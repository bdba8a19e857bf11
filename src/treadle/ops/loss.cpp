#include <treadle/ops/loss.hpp>

#include <treadle/autograd/autocast.hpp>
#include <treadle/core/check.hpp>
#include <treadle/kernels/cuda_backend/rows.hpp>
#include <treadle/kernels/launch.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/ops/take_put.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle {
namespace {

Tensor reduced(const Tensor& losses, Reduction reduction) {
  return reduction == Reduction::none ? losses : reduction == Reduction::sum ? sum(losses) : mean(losses);
}

/// Losses are worked out in at least f32, and rounded once.
Tensor widened(const Tensor& x) {
  return x.to(is_floating(x.dtype()) ? kernels::compute_dtype(x.dtype()) : x.dtype());
}

Tensor gap_loss(const char* op, bool squares, const Tensor& input, const Tensor& target,
                Reduction reduction) {
  if (const autograd::Caster cast(autograd::kToF32, input); cast)
    return gap_loss(op, squares, cast(input), cast(target), reduction);
  const DType dtype = result_type({input, target});
  TREADLE_CHECK(is_floating(dtype), "{}: needs floating-point tensors, not {}", op, input.dtype());
  if (reduction == Reduction::none || input.shape() != target.shape() || input.device() != target.device()) {
    broadcast_shapes(input.shape(), target.shape(), op);
    const Tensor gaps = widened(input) - widened(target);
    return reduced(squares ? square(gaps) : abs(gaps), reduction).to(dtype);
  }
  // In one pass, with nothing stored.
  const double count = reduction == Reduction::mean ? static_cast<double>(input.numel()) : 1;
  const ReduceOp terms = squares ? ReduceOp::sum_squared_gaps : ReduceOp::sum_absolute_gaps;
  const Tensor loss = reduce_elements(terms, input, ~0U, dtype, {target, count}).alias({}, {});
  return record(op, loss, {input, target}, {input, target}, [=](const Backward& b) {
    const Tensor gaps = widened(b.saved(0)) - b.saved(1);
    const Tensor grad = mul_(squares ? gaps : sign_(gaps), widened(b.grad()) * ((squares ? 2 : 1) / count));
    return Gradients{grad, b.needs(1) ? -grad : Tensor()};
  });
}

struct TargetLosses {
  Tensor losses;
  Tensor sums;  // after a reduction: of the losses, then of the targets' weights
};

/// The log-probability of each row's target, as [rows, 1, 1] in f32, straight from logits on the GPU.
Tensor target_log_probabilities(const char* op, const Tensor& logits, const Tensor& target, int64_t ignored) {
  const Tensor input = dense_as(logits, logits.dtype());
  const Tensor targets = detail::checked_index(op, logits, target.to(DType::i64)).contiguous();
  const Tensor out = Tensor::empty({logits.size(0), 1, 1}, DType::f32, Device::cuda);
  const Tensor normalizers = Tensor::empty({logits.size(0), 2}, DType::f32, Device::cuda);
  const kernels::CrossEntropyArgs forward = {buffer_of(input),  logits.size(0),
                                             logits.size(1),    targets.data<int64_t>(),
                                             out.data<float>(), normalizers.data<float>(),
                                             ignored,           -1};
  cuda::run(forward);
  return record(op, out, {logits}, {input, targets, normalizers}, [forward](const Backward& b) {
    const Tensor saved = b.saved(0), grad = dense_as(b.grad(), DType::f32), result = empty_like(saved);
    kernels::CrossEntropyGradientArgs args = {forward, grad.data<float>(), buffer_of(result)};
    args.forward.logits = buffer_of(saved);
    args.forward.targets = b.saved(1).data<int64_t>();
    cuda::run(args);
    return Gradients{result};
  });
}

/// Minus the weighted f32 or f64 scores [batch, classes, inner] of the targets, reduced. Scores that hold
/// only each target's own are [batch, 1, inner].
TargetLosses target_losses(const char* op, const Tensor& scores, int64_t classes, const Tensor& target,
                           const ClassLossOptions& options) {
  using Stage = kernels::ClassLosses::Stage;
  refuse_gradient(op, {options.weight});
  const Device device = scores.device();
  const bool reduces = options.reduction != Reduction::none;
  const Tensor targets = detail::checked_index(op, scores, target.to(DType::i64)).contiguous();
  const Tensor weights = dense_as(options.weight, scores.dtype());
  TREADLE_CHECK(!weights.defined() || weights.device() == device,
                "{}: expected all tensors to be on the same device, but found cuda and cpu", op);
  const auto array_of = [](const Tensor& x) {
    return kernels::Array3{buffer_of(x), {x.stride(0), x.size(1) == 1 ? 0 : x.stride(1), x.stride(2)}};
  };
  kernels::ClassLosses program = {.stage = reduces ? Stage::sum : Stage::each,
                                  .takes_mean = options.reduction == Reduction::mean,
                                  .positions = targets.numel(),
                                  .inner = scores.size(2),
                                  .scores = array_of(scores),
                                  .classes = {op, classes},
                                  .targets = targets.data<int64_t>(),
                                  .ignored = options.ignore_index,
                                  .weights = buffer_of(weights).data};
  const Tensor sums = Tensor::empty({2 * program.runs()}, DType::f64, device);
  const Tensor out = Tensor::empty(reduces ? Shape{} : targets.shape(), scores.dtype(), device);
  program.sums = sums.data<double>();
  program.out = out.raw_data();
  kernels::launch(device, program);
  program.stage = Stage::finish;
  if (reduces && program.runs() > 1) kernels::launch(device, program);

  return {record(op, out, {scores}, {targets, weights, sums},
                 [=](const Backward& b) {
                   const Tensor grad = dense_as(b.grad(), program.scores.values.dtype);
                   const Tensor result = Tensor::zeros(b.input_shape(0), grad.dtype(), device);
                   kernels::ClassLosses backward = program;
                   backward.stage = Stage::gradient;
                   backward.scores = array_of(result);
                   backward.targets = b.saved(0).data<int64_t>();
                   backward.weights = buffer_of(b.saved(1)).data;
                   backward.grad = grad.raw_data();
                   backward.grad_stride = reduces ? 0 : 1;
                   backward.out = result.raw_data();
                   kernels::launch(device, backward);
                   return Gradients{result};
                 }),
          sums};
}

Tensor class_loss(const char* op, const Tensor& input, const Tensor& target, const ClassLossOptions& options,
                  bool takes_logits) {
  if (const autograd::Caster cast(autograd::kToF32, input); cast)
    return class_loss(
        op, cast(input), cast(target),
        {cast(options.weight), options.ignore_index, options.reduction, options.label_smoothing},
        takes_logits);
  if (input.dim() == 1 && target.shape() == Shape{1} && !is_floating(target.dtype()))
    return class_loss(op, input, target.squeeze(0), options, takes_logits);
  if (input.dim() == 0) fail<ValueError>("{}: the input needs a dimension of classes", op);
  TREADLE_CHECK(is_floating(input.dtype()), "{}: needs a floating-point input, not {}", op, input.dtype());
  const int dim = input.dim() == 1 ? 0 : 1;
  const auto classes = static_cast<double>(input.size(dim));
  const double smoothing = options.label_smoothing;
  const Tensor& weight = options.weight;
  TREADLE_CHECK(smoothing >= 0 && smoothing <= 1, "{}: label_smoothing must be between 0 and 1, not {}", op,
                smoothing);
  TREADLE_CHECK(!weight.defined() || weight.shape() == Shape{input.size(dim)},
                "{}: weight {} does not match the classes of {}", op, weight.shape(), input.shape());
  const bool is_fused = takes_logits && input.device() == Device::cuda && input.dtype() != DType::f64 &&
                        input.dim() == 2 && input.numel() > 0 && smoothing == 0 &&
                        !is_floating(target.dtype());
  Tensor log_probabilities;
  if (!is_fused) log_probabilities = takes_logits ? log_softmax(widened(input), dim) : widened(input);
  const auto weighted = [&] {
    return weight.defined() ? (log_probabilities.movedim(dim, -1) * weight).movedim(-1, dim)
                            : log_probabilities;
  };

  if (takes_logits && is_floating(target.dtype()) && target.shape() == input.shape()) {
    const Tensor shares =
        smoothing > 0 ? add_scaled(smoothing / classes, widened(target), 1 - smoothing) : target;
    return reduced(-sum(weighted() * shares, {dim}), options.reduction).to(input.dtype());
  }

  Shape positions = input.shape();
  positions.erase(dim);
  if (input.dim() > 1 && target.dim() > 0 && target.size(0) != input.size(0)) {
    fail<ValueError>("{}: the input's batch size {} does not match the target's {}", op, input.size(0),
                     target.size(0));
  }
  TREADLE_CHECK(target.shape() == positions && (target.dtype() == DType::i64 || target.dtype() == DType::u8),
                "{}: the input {} needs i64 targets of shape {}, not {} {}", op, input.shape(), positions,
                target.dtype(), target.shape());
  if (is_fused) {
    const Tensor scores = target_log_probabilities(op, input, target, options.ignore_index);
    return target_losses(op, scores, input.size(dim), target, options).losses.to(input.dtype());
  }
  const Tensor batched = input.dim() == 1 ? log_probabilities.unsqueeze(0) : log_probabilities;
  const auto [losses, sums] = target_losses(
      op, batched.dim() == 2 ? batched.unsqueeze(2) : batched.flatten(2), input.size(dim), target, options);
  if (smoothing == 0) return losses.to(input.dtype());
  Tensor spread = where(ne(target, options.ignore_index), -sum(weighted(), {dim}), 0);
  if (options.reduction != Reduction::none) spread = sum(spread);
  if (options.reduction == Reduction::mean) spread = spread / sums.select(0, 1).to(spread.dtype());
  return add_scaled(losses * (1 - smoothing), spread, smoothing / classes).to(input.dtype());
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  return gap_loss("mse_loss", true, input, target, reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  return gap_loss("l1_loss", false, input, target, reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, Reduction reduction, double beta) {
  TREADLE_CHECK(beta >= 0, "smooth_l1_loss: beta must not be negative, but is {}", beta);
  return beta == 0 ? l1_loss(input, target, reduction) : huber_loss(input, target, reduction, beta) / beta;
}

Tensor huber_loss(const Tensor& input, const Tensor& target, Reduction reduction, double delta) {
  if (const autograd::Caster cast(autograd::kToF32, input); cast)
    return huber_loss(cast(input), cast(target), reduction, delta);
  TREADLE_CHECK(delta > 0, "huber_loss: delta must be positive, not {}", delta);
  const Tensor error = abs(input - target);
  const Tensor quadratic_part = clamp_max(error, delta);
  return reduced(quadratic_part * add_scaled(error, quadratic_part, -0.5), reduction);
}

Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target, const Tensor& weight,
                            Reduction reduction) {
  if (const autograd::Caster cast(autograd::kToF32, probabilities); cast)
    return binary_cross_entropy(cast(probabilities), cast(target), cast(weight), reduction);
  if (probabilities.shape() != target.shape()) {
    fail<ValueError>("binary_cross_entropy: the target's shape {} is not the input's, {}", target.shape(),
                     probabilities.shape());
  }
  static constexpr auto safe_log = [](const Tensor& p) { return clamp_min(log(p), -100); };
  static constexpr auto safe_log_of_rest = [](const Tensor& p) { return clamp_min(log1p(-p), -100); };
  const Tensor p = probabilities.detach();
  const Tensor t = target.detach();
  // The gradient is written out, because the composed one is 0 times infinity at 0 and 1.
  const Tensor losses =
      record("binary_cross_entropy", (t - 1) * safe_log_of_rest(p) - t * safe_log(p), {probabilities, target},
             {p, t}, [](const Backward& b) {
               const Tensor q = b.saved(0);
               return Gradients{b.grad() * (q - b.saved(1)) / clamp_min(q * (1 - q), 1e-12),
                                b.needs(1) ? b.grad() * (safe_log_of_rest(q) - safe_log(q)) : Tensor()};
             });
  return reduced(weight.defined() ? losses * weight : losses, reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target, const Tensor& weight,
                                        const Tensor& pos_weight, Reduction reduction) {
  if (const autograd::Caster cast(autograd::kToF32, logits); cast)
    return binary_cross_entropy_with_logits(cast(logits), cast(target), cast(weight), cast(pos_weight),
                                            reduction);
  constexpr const char* kOp = "binary_cross_entropy_with_logits";
  if (logits.shape() != target.shape())
    fail<ValueError>("{}: the target {} must have the input's shape {}", kOp, target.shape(), logits.shape());
  TREADLE_CHECK(is_floating(logits.dtype()) && is_floating(target.dtype()),
                "{}: needs floating-point tensors, not {} and {}", kOp, logits.dtype(), target.dtype());
  const Tensor x = widened(logits);
  const Tensor y = widened(target);
  // -y log(s(x)) - (1 - y) log(s(-x)), with log(s(-x)) = log(s(x)) - x.
  const Tensor log_positive =
      pos_weight.defined() ? logsigmoid(x) * add_scaled(1, y, widened(pos_weight) - 1) : logsigmoid(x);
  const Tensor losses = (1 - y) * x - log_positive;
  return reduced(weight.defined() ? losses * weight : losses, reduction).to(logits.dtype());
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const ClassLossOptions& options) {
  return class_loss("nll_loss", log_probabilities, target, options, false);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const ClassLossOptions& options) {
  return class_loss("cross_entropy", logits, target, options, true);
}

}  // namespace treadle
