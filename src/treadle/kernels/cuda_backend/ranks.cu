#include <treadle/kernels/cuda_backend/ranks.hpp>

#include <treadle/kernels/cuda_backend/queues.cuh>
#include <treadle/kernels/cuda_backend/streams.hpp>

namespace treadle::cuda {

void choose_gpu(int index) {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) return void(cudaGetLastError());
  TREADLE_CUDA_CHECK(cudaSetDevice(index % count));
  if (!is_available()) return;
  const StreamScope refuses_another_gpu(stream_handle());  // in case Treadle has already used one
}

std::shared_ptr<void> create_urgent_stream() {
  own_queue();
  int lowest = 0;
  int highest = 0;
  TREADLE_CUDA_CHECK(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  cudaStream_t stream = nullptr;
  TREADLE_CUDA_CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest));
  return {stream, cudaStreamDestroy};
}

}  // namespace treadle::cuda
