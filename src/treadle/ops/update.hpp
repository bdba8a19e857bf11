// One optimiser step for one parameter, as a single pass over its elements. The formulas are PyTorch's. All
// tensors have the parameter's shape, dtype and device, and all but the gradient are changed in place,
// outside any graph.
#pragma once

#include <treadle/kernels/tensor_args.hpp>
#include <treadle/tensor/tensor.hpp>

namespace treadle {

struct SgdStep {
  double learning_rate;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool is_first = false;  // the velocity starts as the gradient, and must hold zeros
};

/// `velocity` may be undefined without momentum.
void sgd_update_(const Tensor& parameter, const Tensor& grad, const Tensor& velocity, const SgdStep& step);

struct AdamStep {
  double learning_rate;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  bool decoupled = false;  // AdamW: the decay shrinks the parameter instead of joining the gradient
  int64_t number = 1;      // of this step, from 1
};

/// The kernel's arguments, but for the arrays.
kernels::UpdateArgs adam_settings(const AdamStep& step);

void adam_update_(const Tensor& parameter, const Tensor& grad, const Tensor& exp_avg,
                  const Tensor& exp_avg_sq, const AdamStep& step);

}  // namespace treadle
