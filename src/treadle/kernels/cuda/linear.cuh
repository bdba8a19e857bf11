// The fused linear layer's own kernels, which stream weights in any format. See docs/kernels/linear.md.
#pragma once

#include <treadle/kernels/cuda/linear/skinny.cuh>
#include <treadle/kernels/cuda/linear/unpacking.cuh>

namespace treadle::cuda {

/// For a layer whose plan names one of these kernels, and has fused its norm, if it has one.
inline void linear(const kernels::LinearArgs& args, const Queue& queue) {
  const LinearPlan plan = plan_linear(args, queue.gpu);
  if (!plan.has_own_kernel() || (args.norm.weight != nullptr && !plan.fuses_norm()))
    throw ValueError("linear: this layer needs a separate norm or the general product; see plan_linear");
  if (args.weight.has_blocks()) {
    return blocks::visit_format(args.weight.block_format, [&]<class F>(F) {
      plan.kernel == LinearPlan::Kernel::skinny ? skinny::run<BlockChunk<F>>(args, plan.skinny, queue)
                                                : unpacking::run<F>(args, plan.unpacking, queue);
    });
  }
  if (args.weight.is_quantized()) return skinny::run<PlainChunk<Float8>>(args, plan.skinny, queue);
  visit_model_dtype(args.weight.values.dtype,
                    [&]<class T>(T) { skinny::run<PlainChunk<T>>(args, plan.skinny, queue); });
}

}  // namespace treadle::cuda
