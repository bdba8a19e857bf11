#include <treadle/ops/norm.hpp>

#include <cfloat>

#include <treadle/autograd/autocast.hpp>
#include <treadle/autograd/partial_sum.hpp>
#include <treadle/kernels/cpu/kernels.hpp>
#include <treadle/kernels/cuda_backend/rows.hpp>
#include <treadle/ops/arguments.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle {
namespace {

void check_parameter(const char* op, const char* name, const Tensor& parameter, const Shape& shape,
                     const Tensor& x) {
  if (!parameter.defined()) return;
  TREADLE_CHECK(parameter.shape() == shape, "{}: {} has shape {}, but x {} needs {}", op, name,
                parameter.shape(), x.shape(), shape);
  detail::Arguments(op, x.device()).expect_device(name, parameter.device());
}

/// The definition, which also serves f64.
Tensor composed_norm(const Tensor& x, const Shape& dims, const Tensor& weight, const Tensor& bias,
                     double epsilon, bool centered) {
  const Tensor deviations = centered ? x - mean(x, dims, true) : x;
  Tensor y = deviations * rsqrt(mean(square(deviations), dims, true) + epsilon);
  if (weight.defined()) y = y * weight;
  return bias.defined() ? y + bias : y;
}

Tensor scratch_on_gpu(int64_t bytes) { return Tensor::empty({bytes}, DType::u8, Device::cuda); }

Tensor normalize_rows_on_gpu(const char* op, const Tensor& x, const Shape& shape, const Tensor& weight,
                             const Tensor& bias, double epsilon, bool centered) {
  const auto differs = [&](const Tensor& factor) { return factor.defined() && factor.dtype() != x.dtype(); };
  const DType factors = differs(weight) || differs(bias) ? DType::f32 : x.dtype();
  const Tensor input = dense_as(x, x.dtype()), scale = dense_as(weight, factors),
               shift = dense_as(bias, factors);
  const Tensor out = empty_like(input);
  const int64_t width = shape.element_count();
  const kernels::RowNormArgs forward = {
      buffer_of(input), buffer_of(out),   x.numel() / width, width, static_cast<float>(epsilon),
      centered,         buffer_of(scale), buffer_of(shift)};
  cuda::run(forward);
  return record(op, out, {x, weight, bias}, {input, scale}, [forward, shape](const Backward& b) {
    const Tensor saved = b.saved(0), grad = dense_as(b.grad(), saved.dtype()), x_grad = empty_like(saved);
    const auto sums_for = [&](int i) {
      return b.needs(i) ? Tensor::empty(shape, DType::f32, Device::cuda) : Tensor();
    };
    const Tensor weight_grad = sums_for(1), bias_grad = sums_for(2);
    kernels::RowNormGradientArgs args = {forward, buffer_of(grad), data_or_null<float>(weight_grad),
                                         data_or_null<float>(bias_grad)};
    args.forward.x = buffer_of(saved);
    args.forward.weight = buffer_of(b.saved(1));
    args.forward.out = buffer_of(x_grad);
    const Tensor bypass = dense_as(autograd::take_partial_sum(0), saved.dtype());  // of a residual connection
    args.forward.residual = buffer_of(bypass);
    const Tensor workspace = scratch_on_gpu(cuda::workspace_bytes(args));
    args.workspace = static_cast<float*>(workspace.raw_data());
    cuda::run(args);
    return Gradients{x_grad, weight_grad, bias_grad};
  });
}

Tensor normalize_rows(const char* op, const Tensor& x, const Shape& shape, const Tensor& weight,
                      const Tensor& bias, double epsilon, bool centered) {
  if (const autograd::Caster cast(autograd::kToF32OnCuda, x); cast)
    return normalize_rows(op, cast(x), shape, cast(weight), cast(bias), epsilon, centered);
  TREADLE_CHECK(is_floating(x.dtype()), "{}: needs a floating-point tensor, not {}", op, x.dtype());
  TREADLE_CHECK(shape.rank() > 0 && shape.rank() <= x.dim() &&
                    std::equal(shape.begin(), shape.end(), x.shape().end() - shape.rank()),
                "{}: x {} does not end in {}", op, x.shape(), shape);
  check_parameter(op, "weight", weight, shape, x);
  check_parameter(op, "bias", bias, shape, x);
  if (x.dtype() == DType::f64 || x.numel() == 0) {
    Shape dims;
    for (int dim = x.dim() - shape.rank(); dim < x.dim(); ++dim) dims.push_back(dim);
    return composed_norm(x, dims, weight, bias, epsilon, centered);
  }
  if (x.device() == Device::cuda) return normalize_rows_on_gpu(op, x, shape, weight, bias, epsilon, centered);

  const auto describe = [epsilon, centered, width = shape.element_count()](
                            const Tensor& in, const Tensor& out, const Tensor& scale, const Tensor& shift) {
    return kernels::NormArgs{
        buffer_of(in),
        buffer_of(out),
        in.numel() / width,
        width,
        {data_or_null<float>(scale), data_or_null<float>(shift), static_cast<float>(epsilon), centered}};
  };
  const Tensor input = dense_as(x, DType::f32);
  const Tensor scale = dense_as(weight, DType::f32);
  const Tensor out = empty_like(input);
  cpu::run(describe(input, out, scale, dense_as(bias, DType::f32)));
  return record(op, out.to(x.dtype()), {x, weight, bias}, {input, scale},
                [describe, leading = x.dim() - shape.rank()](const Backward& b) {
                  const Tensor saved = b.saved(0);
                  const Tensor grad = dense_as(b.grad(), saved.dtype());
                  const Tensor x_grad = empty_like(saved);
                  const Tensor standardized = Tensor::empty(saved.shape(), DType::f32, saved.device());
                  cpu::run(kernels::NormGradientArgs{describe(saved, x_grad, b.saved(1), {}), buffer_of(grad),
                                                     buffer_of(standardized)});
                  const DimMask rows = (1U << leading) - 1;
                  return Gradients{x_grad,
                                   b.needs(1) ? reduce_elements(ReduceOp::sum_products, grad, rows,
                                                                DType::f32, {standardized})
                                              : Tensor(),
                                   grad};
                });
}

/// `args` gives the settings. The running statistics may have any dtype and layout, so the kernel may get
/// copies.
Tensor batch_norm_on_gpu(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                         const Tensor& weight, const Tensor& bias, kernels::BatchNormArgs args) {
  const int last = !x.is_contiguous() && x.detach().movedim(1, -1).is_contiguous() ? -1 : 1;
  const auto laid_out = [last, dtype = x.dtype()](const Tensor& t) {
    return last == 1 ? dense_as(t, dtype) : dense_as(t.detach().movedim(1, last), dtype).movedim(last, 1);
  };
  const auto like = [](const Tensor& t) {
    return Tensor::empty_strided(t.shape(), t.strides(), t.dtype(), t.device());
  };
  const Tensor input = laid_out(x), out = like(input);
  const Tensor scale = dense_as(weight, DType::f32), shift = dense_as(bias, DType::f32);
  const Tensor mean = dense_as(running_mean, DType::f32), variance = dense_as(running_var, DType::f32);
  args.x = buffer_of(input);
  args.out = buffer_of(out);
  args.channels = x.size(1);
  args.outer = last == 1 ? x.size(0) : x.numel() / args.channels;
  args.inner = x.numel() / args.channels / args.outer;
  const Tensor statistics = Tensor::empty({2, args.channels}, DType::f32, Device::cuda);
  args.mean = statistics.data<float>();
  args.inverse_deviation = args.mean + args.channels;
  args.weight = data_or_null<float>(scale);
  args.bias = data_or_null<float>(shift);
  args.running_mean = data_or_null<float>(mean);
  args.running_variance = data_or_null<float>(variance);
  const Tensor workspace = scratch_on_gpu(cuda::workspace_bytes(args));
  args.workspace = workspace.raw_data();
  cuda::run(args);
  for (const auto& [running, updated] : {std::pair(running_mean, mean), std::pair(running_var, variance)}) {
    if (!args.training || !running.defined()) continue;
    if (updated.raw_data() != running.raw_data()) copy_elements(running, updated);
    running.impl().storage->note_write();
  }

  return record("batch_norm", out, {x, weight, bias}, {input, scale, statistics}, [=](const Backward& b) {
    const Tensor saved = b.saved(0), grad = laid_out(b.grad()), x_grad = like(saved);
    const Tensor weight_grad = Tensor::empty({args.channels}, DType::f32, Device::cuda),
                 bias_grad = empty_like(weight_grad);
    const Tensor scratch = scratch_on_gpu(cuda::workspace_bytes(args));
    kernels::BatchNormArgs forward = args;
    forward.x = buffer_of(saved);
    forward.out = buffer_of(x_grad);
    forward.workspace = scratch.raw_data();
    forward.weight = data_or_null<float>(b.saved(1));
    forward.bias = nullptr;
    cuda::run(kernels::BatchNormGradientArgs{forward, buffer_of(grad), weight_grad.data<float>(),
                                             bias_grad.data<float>()});
    return Gradients{x_grad, weight_grad, bias_grad};
  });
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight, const Tensor& bias,
                  double epsilon) {
  return normalize_rows("layer_norm", x, shape, weight, bias, epsilon, true);
}

Tensor rms_norm(const Tensor& x, const Shape& shape, const Tensor& weight, std::optional<double> epsilon) {
  return normalize_rows("rms_norm", x, shape, weight, {},
                        epsilon.value_or(x.dtype() == DType::f64 ? DBL_EPSILON : FLT_EPSILON), false);
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, bool training, double momentum, double epsilon) {
  TREADLE_CHECK(is_floating(x.dtype()) && x.dim() >= 2,
                "batch_norm: needs floating-point [batch, channels, ...], not {} {}", x.dtype(), x.shape());
  TREADLE_CHECK(training || (running_mean.defined() && running_var.defined()),
                "batch_norm: outside training it needs the running statistics");
  const Shape channels = {x.size(1)};
  check_parameter("batch_norm", "running_mean", running_mean, channels, x);
  check_parameter("batch_norm", "running_var", running_var, channels, x);
  check_parameter("batch_norm", "weight", weight, channels, x);
  check_parameter("batch_norm", "bias", bias, channels, x);
  if (x.numel() == 0) return x.clone();
  const auto count = static_cast<double>(x.numel()) / static_cast<double>(x.size(1));
  if (training && count == 1)
    fail<ValueError>("batch_norm: training needs more than 1 value per channel, but x is {}", x.shape());
  if (x.device() == Device::cuda && x.dtype() != DType::f64) {
    return batch_norm_on_gpu(x, running_mean, running_var, weight, bias,
                             {.epsilon = static_cast<float>(epsilon),
                              .training = training,
                              .momentum = static_cast<float>(momentum)});
  }

  constexpr DimMask kOthers = ~2U;
  const DType wide = kernels::compute_dtype(x.dtype());
  Shape column = x.shape();
  for (int dim = 0; dim < x.dim(); ++dim) column[dim] = dim == 1 ? column[dim] : 1;
  const auto per_channel = [&](const Tensor& values) {
    return copy_of(values, wide, x.device()).view(column);
  };
  const auto [center, variance] =
      training ? spread_of(x, kOthers, count) : Spread{per_channel(running_mean), per_channel(running_var)};
  if (training && running_mean.defined()) lerp_(running_mean.detach(), center.view(channels), momentum);
  if (training && running_var.defined())
    lerp_(running_var.detach(), variance.view(channels) * (count / (count - 1)), momentum);

  const Tensor inverse_deviation = rsqrt_(add_(variance, epsilon));
  const Tensor scale = weight.defined() ? inverse_deviation * per_channel(weight) : inverse_deviation;
  const Tensor shift = bias.defined() ? per_channel(bias) - center * scale : -center * scale;
  const Tensor out = Tensor::empty_strided(x.shape(), dense_strides_like(x), x.dtype(), x.device());
  map_elements(MapOp::add_scaled, out, wide, {shift, x, scale});
  return record(
      "batch_norm", out, {x, weight, bias}, {x, center, inverse_deviation, scale}, [=](const Backward& b) {
        const Tensor unit = mul_(b.saved(0) - b.saved(1), b.saved(2));
        const Tensor bias_grad = reduce_elements(ReduceOp::sum, b.grad(), kOthers, wide);
        const Tensor weight_grad = reduce_elements(ReduceOp::sum_products, unit, kOthers, wide, {b.grad()});
        Tensor x_grad;
        if (b.needs(0) && !training) x_grad = b.grad() * b.saved(3);
        if (b.needs(0) && training) {  // less the parts that only move the batch's mean and variance
          const Tensor factor = b.saved(3) / -count;
          x_grad =
              add_scaled_(add_scaled(bias_grad * factor, unit, weight_grad * factor), b.grad(), b.saved(3));
        }
        return Gradients{x_grad, weight_grad.view(channels), bias_grad.view(channels)};
      });
}

}  // namespace treadle
