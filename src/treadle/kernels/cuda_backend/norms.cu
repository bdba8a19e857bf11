#include <treadle/kernels/cuda/batch_norm.cuh>
#include <treadle/kernels/cuda/norm_gradient.cuh>
#include <treadle/kernels/cuda_backend/context.cuh>
#include <treadle/kernels/cuda_backend/rows.hpp>

namespace treadle::cuda {

int64_t workspace_bytes(const kernels::RowNormGradientArgs& args) {
  return norm_gradient_workspace(args.forward, current_queue().gpu) * static_cast<int64_t>(sizeof(float));
}
int64_t workspace_bytes(const kernels::BatchNormArgs& args) {
  return batch_norm_workspace(args, current_queue().gpu);
}

void run(const kernels::NormArgs& args) { normalize(args, overlapping_queue()); }
void run(const kernels::RowNormArgs& args) { norm_rows(args, overlapping_queue()); }
void run(const kernels::RowNormGradientArgs& args) { norm_gradient(args, overlapping_queue()); }
void run(const kernels::BatchNormArgs& args) { batch_norm(args, overlapping_queue()); }
void run(const kernels::BatchNormGradientArgs& args) { batch_norm_gradient(args, overlapping_queue()); }

}  // namespace treadle::cuda
