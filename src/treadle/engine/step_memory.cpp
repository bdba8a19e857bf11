#include <treadle/engine/step_memory.hpp>

#include <algorithm>

namespace treadle {

CachingAllocator& StepMemory::allocator() {
  const Arena::Scope scope(arena_);
  return allocator_for(Device::cuda);
}

/// Into one segment. It grows by an eighth at least, so this is rare.
void StepMemory::gather() {
  CachingAllocator& blocks = allocator();
  const int64_t bytes = std::max(segment_bytes_, blocks.statistics().peak_allocated_bytes) / 8 * 9;
  release();
  blocks.deallocate(blocks.allocate(bytes), bytes);
  blocks.reset_peak();
  segment_bytes_ = bytes;
}

void StepMemory::release() {
  allocator().release_unused();
  allocator().reset_peak();
  segment_bytes_ = 0;
}

}  // namespace treadle
