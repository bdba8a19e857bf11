#include <treadle/kernels/cuda/tally.cuh>
#include <treadle/kernels/cuda_backend/queues.cuh>
#include <treadle/kernels/cuda_backend/run_ahead.hpp>

namespace treadle::cuda {

void upload_now(void* to, const void* from, size_t bytes) {
  static const cudaStream_t side_stream = create_stream();
  TREADLE_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, side_stream));
  TREADLE_CUDA_CHECK(cudaStreamSynchronize(side_stream));
}

void run(const kernels::TallyArgs& args) { tally_tokens(args, current_queue()); }

}  // namespace treadle::cuda
