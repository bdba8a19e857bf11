// The fused linear layer for few rows. One that is not is_skinny is a norm, then the gemm of product_of.
#pragma once

#include <treadle/kernels/cuda/linear_skinny.cuh>

namespace treadle::cuda {

/// A quantised weight takes at most skinny::kMaxRows rows, aligned to 16 bytes.
inline void linear(kernels::LinearArgs args, const Queue& queue) {
  const SkinnyPlan plan = plan_skinny(args, queue.gpu);
  if (args.norm.weight != nullptr && !plan.fuses_norm) {
    normalize({args.x, args.normed, args.rows, args.weight.columns, args.norm}, queue);
    args.x = args.normed;
    args.norm = {};
  }
  if (args.weight.is_quantized()) {
    return blocks::visit_format(args.weight.block_format, [&]<class F>(F) {
      skinny::run(args, skinny::QuantizedWeights<blocks::CodingOf<F>>{blocks::PanelLayout::of<F>()}, plan,
                  queue);
    });
  }
  visit_model_dtype(args.weight.values.dtype,
                    [&]<class T>(T) { skinny::run(args, skinny::PlainWeights<T>(), plan, queue); });
}

}  // namespace treadle::cuda
