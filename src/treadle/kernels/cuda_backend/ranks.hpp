// What a process needs to be one of several, each with a GPU of its own.
#pragma once

#include <memory>

namespace treadle::cuda {

/// Has this thread use the GPU of that index, counting round again after the last. Call it before any other
/// use of a GPU. It does nothing where there is none.
void choose_gpu(int index);

/// A cudaStream_t whose kernels start ahead of those that wait on ours.
std::shared_ptr<void> create_urgent_stream();

}  // namespace treadle::cuda
