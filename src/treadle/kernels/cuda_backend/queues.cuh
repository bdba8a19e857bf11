// What context.cu shares with the files that manage streams and graphs.
#pragma once

#include <optional>

#include <treadle/kernels/cuda_backend/context.cuh>

namespace treadle::cuda {

/// Treadle's one stream, whatever this thread is doing.
const Queue& own_queue();

/// One that does not wait for CUDA's default stream.
cudaStream_t create_stream();

/// Set while this thread records a graph.
extern thread_local std::optional<Queue> recording;

}  // namespace treadle::cuda
