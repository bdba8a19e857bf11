// Cross-entropy and its gradient together: each row of logits is read once, kept on chip, and replaced.
#pragma once

#include <treadle/kernels/cuda/rows.cuh>
#include <treadle/kernels/cuda/statistics.cuh>
#include <treadle/kernels/training_args.hpp>

namespace treadle::cuda {

template <class T, bool kHasCap>
__global__ void __launch_bounds__(1024, 1)
    logit_loss_kernel(const __grid_constant__ kernels::LogitLossArgs args,
                      const __grid_constant__ RowGrid grid) {
  Team team(grid);
  const Row<T> row(grid);
  const float inverse_cap = kHasCap ? __fdividef(1, args.soft_cap) : 0;
  const auto capped = [&](float x) { return kHasCap ? args.soft_cap * tanhf(x * inverse_cap) : x; };
  const auto read = [&](auto span, auto& logits) {
#pragma unroll
    for (float& logit : logits) logit = capped(logit);
    span.width = static_cast<int>(args.classes);
    span.fill_outside(logits, -INFINITY);
  };
  begin_kernel();
  const HeldRow<T> held(grid, row, {row.in(args.logits)});
  const int target = row.exists ? args.targets[row.index] : -1;
  const bool leads = row.exists && grid.member() == 0;
  const float picked = leads && target >= 0 ? capped(static_cast<float>(row.in(args.logits)[target])) : 0;
  SoftmaxTotal sum;
  held.for_each([&](auto span, auto logits) {
    read(span, logits);
    sum.add(logits);
  });
  sum = team.reduce(sum);
  if (leads) args.losses[row.index] = target < 0 ? 0 : sum.largest - picked + logf(sum.total);
  if (!args.writes_gradient) return;

  const float scale = target < 0 ? 0 : args.scale, share = __fdividef(scale, sum.total);
  held.for_each([&](auto span, auto logits) {
    read(span, logits);
    const int place = target - span.column;
    span.store(row.in(args.logits), [&](int i) {
      const float grad = exp_of_gap(logits[i] - sum.largest) * share - (i == place ? scale : 0);
      const float bent = fmaxf(logits[i] * inverse_cap, -1);
      return kHasCap ? grad * (1 - bent * bent) : grad;
    });
  });
}

/// Every target must be below `classes`.
inline void logit_loss(const kernels::LogitLossArgs& args, const Queue& queue) {
  if (!has_elements("logit_loss", args.rows, args.width)) return;
  kernels::visit_training_dtype(args.logits.dtype, [&]<class T>(T) {
    const RowGrid grid = {plan_rows({args.rows, args.width, kPackSize<T>}, queue.gpu),
                          are_aligned(args.logits.data)};
    launch(queue, args.soft_cap != 0 ? logit_loss_kernel<T, true> : logit_loss_kernel<T, false>,
           grid.geometry(), args, grid);
  });
}

}  // namespace treadle::cuda
