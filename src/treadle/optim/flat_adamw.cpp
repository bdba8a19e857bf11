#include <treadle/optim/flat_adamw.hpp>

#include <cmath>

#include <treadle/core/check.hpp>
#include <treadle/kernels/training.hpp>
#include <treadle/ops/factories.hpp>
#include <treadle/ops/reduce.hpp>
#include <treadle/ops/update.hpp>

namespace treadle::optim {

void FlatParameters::assign(const Tensor& source) const {
  TREADLE_CHECK(source.shape() == values.shape(), "the parameters have shape {}, not {}", values.shape(),
                source.shape());
  values.copy_(source);
  if (rounded.defined()) rounded.copy_(values);
}

FlatAdamW::FlatAdamW(FlatParameters parameters, const FlatAdamWOptions& options)
    : parameters_(std::move(parameters)), options_(options) {
  const Tensor& values = parameters_.values;
  const auto is_flat = [&](const Tensor& x, DType dtype) {
    return x.dtype() == dtype && x.shape() == Shape{values.numel()} && x.is_contiguous() &&
           x.device() == values.device();
  };
  TREADLE_CHECK(is_flat(values, DType::f32) && is_flat(parameters_.gradients, DType::f32) &&
                    (!parameters_.rounded.defined() || is_flat(parameters_.rounded, DType::bf16)) &&
                    parameters_.first_decaying >= 0 && parameters_.first_decaying <= values.numel(),
                "FlatAdamW: the parameters must be dense vectors of one size, on one device");
  for (const double beta : {options.beta1, options.beta2}) {
    if (!(beta >= 0 && beta < 1))
      fail<ValueError>("AdamW's betas must be 0 or more and below 1, not {}", beta);
  }
  if (!(options.eps > 0 && options.weight_decay >= 0 && options.max_norm >= 0)) {
    fail<ValueError>(
        "AdamW needs eps above 0, and a weight decay and a clipping norm of 0 or more, not {}, {} and {}",
        options.eps, options.weight_decay, options.max_norm);
  }
  state_ = {zeros_like(values), zeros_like(values)};
}

Tensor FlatAdamW::step(double learning_rate) {
  if (!(learning_rate >= 0)) fail<ValueError>("the learning rate must be 0 or more, not {}", learning_rate);
  const auto& [values, gradients, rounded, first_decaying] = parameters_;
  Tensor total = norm(gradients);
  ++state_.steps;
  for (const bool decays : {false, true}) {
    const int64_t first = decays ? first_decaying : 0;
    kernels::UpdateArgs step = adam_settings({learning_rate, options_.beta1, options_.beta2, options_.eps,
                                              decays ? options_.weight_decay : 0, true, state_.steps});
    step.count = (decays ? values.numel() : first_decaying) - first;
    step.parameter = values.data<float>() + first;
    step.grad = gradients.data<float>() + first;
    step.first_moment = state_.exp_avg.data<float>() + first;
    step.second_moment = state_.exp_avg_sq.data<float>() + first;
    kernels::launch(values.device(), kernels::ClippedUpdateArgs{
                                         step, rounded.defined() ? rounded.data<BFloat16>() + first : nullptr,
                                         total.data<float>(), static_cast<float>(options_.max_norm)});
  }
  values.impl().storage->note_write();
  return total;
}

}  // namespace treadle::optim
