#include <treadle/kernels/cuda/sample.cuh>
#include <treadle/kernels/cuda_backend/context.cuh>

namespace treadle::cuda {

void run(const kernels::SampleArgs& args) { sample(args, current_queue()); }

}  // namespace treadle::cuda
