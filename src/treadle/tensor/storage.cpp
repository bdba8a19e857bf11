#include <treadle/tensor/storage.hpp>

#include <utility>

#include <treadle/core/check.hpp>
#include <treadle/core/resources.hpp>
#include <treadle/core/units.hpp>
#include <treadle/kernels/cuda_backend/backend.hpp>
#include <treadle/kernels/cuda_backend/streams.hpp>

namespace treadle {
namespace {

constexpr CachingAllocator::Source kGpuMemory = {"GPU", cuda::allocate, cuda::deallocate};

thread_local CachingAllocator* current_arena = nullptr;

void* acquire_or_throw(size_t bytes) {
  if (void* segment = kGpuMemory.acquire(bytes)) return segment;
  fail<OutOfMemoryError>("out of {} memory: cannot allocate {} for a step", kGpuMemory.name,
                         format_bytes(static_cast<int64_t>(bytes)));
}

}  // namespace

CachingAllocator& allocator_for(Device device) {
  if (device == Device::cpu) return host_allocator();
  static auto* const gpu_allocator = new CachingAllocator(kGpuMemory);  // outlives the CUDA runtime's exit
  return current_arena != nullptr ? *current_arena : *gpu_allocator;
}

int64_t available_bytes(Device device) {
  allocator_for(device).release_unused();
  return device == Device::cpu ? usable_memory() : cuda::free_memory();
}

Storage::Storage(int64_t bytes, Device device) : bytes_(bytes), device_(device) {
  if (auto scratch = device == Device::cuda ? cuda::allocate_in_scope(bytes) : nullptr) {
    data_ = static_cast<char*>(scratch.get());
    owner_ = std::move(scratch);
  } else {
    allocator_ = &allocator_for(device);
    data_ = static_cast<char*>(allocator_->allocate(bytes));
  }
}

Storage::Storage(void* data, Device device, std::shared_ptr<const void> owner)
    : data_(static_cast<char*>(data)), device_(device), owner_(std::move(owner)) {}

Storage::~Storage() {
  // Kernels may still be queued on this memory. Its next user queues behind them, on the same stream.
  if (allocator_ != nullptr) allocator_->deallocate(data_, bytes_);
}

// Graphs may name an arena's idle segments, so it must not give them up to try again.
Arena::Arena() : allocator_({kGpuMemory.name, acquire_or_throw, kGpuMemory.release}) {}
Arena::Scope::Scope(Arena& arena) { current_arena = &arena.allocator_; }
Arena::Scope::~Scope() { current_arena = nullptr; }

}  // namespace treadle
