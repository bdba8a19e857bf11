#include <treadle/kernels/cuda/linear.cuh>
#include <treadle/kernels/cuda_backend/context.cuh>

namespace treadle::cuda {

void run(const kernels::LinearArgs& args) { linear(args, current_queue()); }

}  // namespace treadle::cuda
