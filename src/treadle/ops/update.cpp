#include <treadle/ops/update.hpp>

#include <cmath>

#include <treadle/core/check.hpp>
#include <treadle/kernels/launch.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle {
namespace {

void update(const char* op, kernels::UpdateArgs args, const Tensor& parameter, const Tensor& grad,
            const Tensor& first, const Tensor& second) {
  TREADLE_CHECK(is_floating(parameter.dtype()), "{}: needs a floating-point parameter, not {}", op,
                parameter.dtype());
  args.dtype = kernels::compute_dtype(parameter.dtype());
  args.count = parameter.numel();
  const Tensor* given[] = {&parameter, &grad, &first, &second};
  Tensor dense[4];
  for (int i = 0; i < 4; ++i) {
    const Tensor& x = *given[i];
    TREADLE_CHECK(!x.defined() || (x.shape() == parameter.shape() && x.device() == parameter.device()),
                  "{}: the parameter is {} on {}, but its gradient or state is {} on {}", op,
                  parameter.shape(), parameter.device(), x.shape(), x.device());
    dense[i] = dense_as(x, args.dtype);
  }
  args.parameter = dense[0].raw_data();
  args.grad = dense[1].raw_data();
  args.first_moment = buffer_of(dense[2]).data;
  args.second_moment = buffer_of(dense[3]).data;
  if (args.count > 0) kernels::launch(parameter.device(), args);
  for (const int i : {0, 2, 3}) {
    if (!dense[i].is_same(*given[i])) copy_elements(*given[i], dense[i]);
    if (given[i]->defined()) given[i]->impl().storage->note_write();
  }
}

}  // namespace

void sgd_update_(const Tensor& parameter, const Tensor& grad, const Tensor& velocity, const SgdStep& step) {
  const bool has_momentum = step.momentum != 0;
  TREADLE_CHECK(!has_momentum || velocity.defined(), "sgd_update_: momentum needs a velocity");
  update("sgd_update_",
         {.shrink = 1,
          .weight_decay = step.weight_decay,
          .step_size = step.learning_rate,
          .first_decay = step.momentum,
          .first_gain = has_momentum && !step.is_first ? 1 - step.dampening : 1,
          .nesterov = step.nesterov},
         parameter, grad, has_momentum ? velocity : Tensor(), {});
}

kernels::UpdateArgs adam_settings(const AdamStep& step) {
  const auto number = static_cast<double>(step.number);
  return {.is_adam = true,
          .shrink = step.decoupled ? 1 - step.learning_rate * step.weight_decay : 1,
          .weight_decay = step.decoupled ? 0 : step.weight_decay,
          .step_size = step.learning_rate / (1 - std::pow(step.beta1, number)),
          .first_decay = step.beta1,
          .first_gain = 1 - step.beta1,
          .second_decay = step.beta2,
          .second_correction = 1 / std::sqrt(1 - std::pow(step.beta2, number)),
          .epsilon = step.epsilon};
}

void adam_update_(const Tensor& parameter, const Tensor& grad, const Tensor& exp_avg,
                  const Tensor& exp_avg_sq, const AdamStep& step) {
  TREADLE_CHECK(exp_avg.defined() && exp_avg_sq.defined() && step.number >= 1,
                "adam_update_: needs both moments, and steps counted from 1");
  update("adam_update_", adam_settings(step), parameter, grad, exp_avg, exp_avg_sq);
}

}  // namespace treadle
