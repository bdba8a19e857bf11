#include <treadle/kernels/cuda/gemm.cuh>
#include <treadle/kernels/cuda_backend/context.cuh>
#include <treadle/kernels/cuda_backend/products.hpp>

namespace treadle::cuda {

// Hopper's products place their blocks evenly. Those of other kernels would crowd onto the first SMs to come
// free, so they overlap only in graphs.
void run(Gemm problem, const std::function<void*(int64_t)>& allocate) {
  const GemmPlan plan = plan_gemm(problem, current_queue().gpu);
  // Outside a graph, even weights may have just been made. The plan must not know, or the sums' order would
  // differ.
  problem.b_is_constant &= current_queue().overlap;
  if (plan.workspace_bytes() > 0 && allocate) problem.workspace = allocate(plan.workspace_bytes());
  gemm(problem, plan, plan.kernel >= GemmPlan::Kernel::persistent ? overlapping_queue() : current_queue());
}

}  // namespace treadle::cuda
