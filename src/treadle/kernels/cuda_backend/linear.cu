#include <treadle/kernels/cuda/linear.cuh>
#include <treadle/kernels/cuda_backend/context.cuh>
#include <treadle/kernels/cuda_backend/products.hpp>

namespace treadle::cuda {

GpuLimits gpu_limits() { return current_queue().gpu; }

void run(const kernels::LinearArgs& args) { linear(args, current_queue()); }

}  // namespace treadle::cuda
