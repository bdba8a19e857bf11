// The GPU memory of a step's temporaries.
#pragma once

#include <treadle/tensor/storage.hpp>

namespace treadle {

/// An arena that stays close to the size of the largest step. Left alone, it would add segments for each step
/// that is larger than all before, and keep the smaller ones too.
class StepMemory {
 public:
  Arena& arena() { return arena_; }

  bool is_scattered() { return allocator().statistics().reserved_bytes > segment_bytes_ + kMostStrayBytes; }

  /// These two move or free the memory, so no graph may still name it, and no tensor.
  void gather();
  void release();

 private:
  static constexpr int64_t kMostStrayBytes = 64 << 20;

  CachingAllocator& allocator();

  Arena arena_;
  int64_t segment_bytes_ = 0;
};

}  // namespace treadle
