// Convolution, by a kernel of its own or as a product with the unfolded windows, and pooling.
#include <treadle/ops/conv.hpp>

#include <treadle/autograd/autocast.hpp>
#include <treadle/core/check.hpp>
#include <treadle/core/steady_threads.hpp>
#include <treadle/kernels/conv2d_args.hpp>
#include <treadle/kernels/cpu/convolve.hpp>
#include <treadle/kernels/launch.hpp>
#include <treadle/ops/gpu_conv.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle {
namespace {

using kernels::make_axis;
using kernels::Windows;

Windows make_windows(const char* op, const Tensor& x, Size2d kernel, Size2d stride, Size2d padding,
                     Size2d dilation, bool ceil_mode) {
  TREADLE_CHECK(x.dim() == 4,
                "{}: needs [batch, channels, height, width] or the same without the batch, not {}", op,
                x.shape());
  TREADLE_CHECK((x.size(2) + 2 * padding.height) * (x.size(3) + 2 * padding.width) < 1 << 30,
                "{}: a padded image must have under 2^30 pixels, but x is {}", op, x.shape());
  return {
      .dtype = is_model_dtype(x.dtype()) ? DType::f32 : DType::f64,
      .batch = x.size(0),
      .channels = x.size(1),
      .y = make_axis(op, x.size(2), kernel.height, stride.height, padding.height, dilation.height, ceil_mode),
      .x = make_axis(op, x.size(3), kernel.width, stride.width, padding.width, dilation.width, ceil_mode)};
}

void run(Windows windows, Windows::Kind kind, const Tensor& image, const Tensor& other,
         const Tensor& winners = {}) {
  windows.kind = kind;
  windows.batch = image.size(0);
  windows.image = image.raw_data();
  windows.windows = other.raw_data();
  windows.winners = data_or_null<int32_t>(winners);
  if (windows.items() > 0) kernels::launch(image.device(), windows);
}

bool has_gpu_kernels(const Tensor& x) { return x.device() == Device::cuda && is_model_dtype(x.dtype()); }

/// Works through the batch a few images at a time, so that their unfolded windows stay in the cache.
class Convolution {
 public:
  Convolution(const Windows& windows, int64_t groups, Device device) : windows_(windows), groups_(groups) {
    const int64_t budget = device == Device::cpu ? 1 << 19 : 1 << 26;
    const int64_t enough_columns = ceil_div(512, area());
    step_ = std::max(budget / std::max<int64_t>(groups * depth() * area(), 1), enough_columns);
  }

  Tensor forward(const Tensor& x, const Tensor& weight, const Tensor& bias, DType dtype) const {
    if (has_gpu_kernels(x)) return detail::convolve_on_gpu(x, weight, bias, windows_.y, windows_.x, groups_);
    const Shape shape = {x.size(0), weight.size(0), windows_.y.outputs, windows_.x.outputs};
    if (x.device() == Device::cpu && x.dtype() == DType::f32 && x.numel() > 0 && weight.numel() > 0 &&
        cpu::suits_direct_convolution(windows_.y, windows_.x)) {
      return directly_on_cpu(x, weight, dense_as(bias, DType::f32), shape).to(dtype);
    }
    Tensor out = Tensor::empty(shape, dtype, x.device());
    for (int64_t first = 0; first < x.size(0); first += step_) {
      const Tensor part = channels_first(out.slice(0, first, first + step_));
      const Tensor sums = bmm(grouped(weight), unfolded(x.slice(0, first, first + step_))).view(part.shape());
      if (bias.defined()) map_elements(MapOp::add, part, sums.dtype(), {sums, bias.view({-1, 1, 1, 1})});
      if (!bias.defined()) copy_elements(part, sums);
    }
    return out;
  }

  Gradients backward(const Backward& b) const {
    Tensor x_grad;
    if (b.needs(0) && has_gpu_kernels(b.grad()))
      x_grad = detail::convolve_back_on_gpu(b.grad(), b.saved(1), windows_.y, windows_.x, groups_);
    const bool folds = b.needs(0) && !x_grad.defined();
    const Tensor x = dense_as(b.saved(0), windows_.dtype);
    const Tensor weight = dense_as(b.saved(1), windows_.dtype);
    if (folds) x_grad = zeros_like(x);
    const Tensor weight_grad = b.needs(1) ? zeros_like(weight) : Tensor();
    for (int64_t first = 0; first < x.size(0); first += step_) {
      const Tensor part = channels_first(b.grad().slice(0, first, first + step_));
      const Tensor g =
          dense_as(part, x.dtype()).reshape({groups_, weight.size(0) / groups_, part.size(1) * area()});
      if (folds)
        run(windows_, Windows::Kind::fold, x_grad.slice(0, first, first + step_),
            bmm(grouped(weight).transpose(1, 2), g));
      if (b.needs(1)) grouped(weight_grad) += correlate(g, unfolded(x.slice(0, first, first + step_)));
    }
    return {x_grad, weight_grad, b.needs(2) ? sum(b.grad(), {0, 2, 3}) : Tensor()};
  }

 private:
  int64_t area() const { return int64_t{windows_.y.outputs} * windows_.x.outputs; }
  int64_t depth() const { return windows_.channels / groups_ * windows_.y.taps * windows_.x.taps; }
  Tensor grouped(const Tensor& weight) const {
    return weight.view({groups_, weight.size(0) / groups_, depth()});
  }
  static Tensor channels_first(const Tensor& images) { return images.transpose(0, 1); }

  Tensor directly_on_cpu(const Tensor& x, const Tensor& weight, const Tensor& bias,
                         const Shape& shape) const {
    Tensor out = Tensor::empty(shape, DType::f32);
    cpu::ConvolutionArgs args = {.batch = x.size(0),
                                 .groups = groups_,
                                 .channels = weight.size(1),
                                 .filters = weight.size(0) / groups_,
                                 .y = windows_.y,
                                 .x = windows_.x,
                                 .images = x.data<float>(),
                                 .weights = weight.data<float>(),
                                 .bias = data_or_null<float>(bias),
                                 .out = out.data<float>()};
    const SteadyThreadCount steady;
    const Tensor workspace = Tensor::empty({cpu::workspace_bytes(args)}, DType::u8);
    args.workspace = workspace.raw_data();
    cpu::run(args);
    return out;
  }

  /// The weights are too few to fill a GPU, so there each image gets a product of its own.
  Tensor correlate(const Tensor& grad, const Tensor& columns) const {
    if (grad.device() == Device::cpu || grad.size(1) > area()) return bmm(grad, columns.transpose(1, 2));
    const auto by_image = [&](const Tensor& x) {
      return x.unflatten(2, {x.size(2) / area(), area()}).transpose(1, 2);
    };
    return sum(matmul(by_image(grad), by_image(columns).transpose(2, 3)), {1});
  }

  Tensor unfolded(const Tensor& images) const {
    Tensor columns =
        Tensor::empty({groups_, depth(), images.size(0) * area()}, images.dtype(), images.device());
    run(windows_, Windows::Kind::unfold, images, columns);
    return columns;
  }

  Windows windows_;
  int64_t groups_;
  int64_t step_;
};

Tensor pool(const char* op, bool takes_max, const Tensor& x, Size2d kernel, const Pool2dOptions& options) {
  if (x.dim() == 3) return pool(op, takes_max, x.unsqueeze(0), kernel, options).squeeze(0);
  Windows windows = make_windows(op, x, kernel, options.stride.value_or(kernel), options.padding,
                                 takes_max ? options.dilation : 1, options.ceil_mode);
  TREADLE_CHECK(2 * options.padding.height <= kernel.height && 2 * options.padding.width <= kernel.width,
                "{}: padding {} by {} is more than half of the kernel {} by {}", op, options.padding.height,
                options.padding.width, kernel.height, kernel.width);
  windows.counts_padding = options.count_include_pad;
  const Tensor out =
      Tensor::empty({x.size(0), x.size(1), windows.y.outputs, windows.x.outputs}, windows.dtype, x.device());
  const Tensor winners =
      takes_max && tracks_gradient({x}) ? Tensor::empty(out.shape(), DType::i32, x.device()) : Tensor();
  run(windows, takes_max ? Windows::Kind::max : Windows::Kind::mean, dense_as(x, windows.dtype), out,
      winners);
  return record(op, out.to(x.dtype()), {x}, {winners}, [windows, takes_max](const Backward& b) {
    const Tensor grad = Tensor::zeros(b.input_shape(0), windows.dtype, b.grad().device());
    const Tensor pooled = takes_max ? dense_as(b.grad(), windows.dtype)
                                    : empty_like(b.grad().to(windows.dtype)).copy_(b.grad());
    run(windows, takes_max ? Windows::Kind::max_gradient : Windows::Kind::mean_gradient, grad, pooled,
        b.saved(0));
    return Gradients{grad};
  });
}

Tensor adaptive_mean(const Tensor& x, int dim, int64_t outputs) {
  const int64_t size = x.size(dim);
  if (size % outputs == 0)
    return size == outputs ? x : mean(x.unflatten(dim, {outputs, size / outputs}), {dim});
  std::vector<Tensor> means(outputs);
  for (int64_t i = 0; i < outputs; ++i)
    means[i] = mean(x.slice(dim, i * size / outputs, ceil_div((i + 1) * size, outputs)), {dim});
  return stack(means, dim);
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  if (const autograd::Caster cast(autograd::kToHalf, x); cast)
    return conv2d(cast(x), cast(weight), cast(bias), options);
  if (x.dim() == 3) return conv2d(x.unsqueeze(0), weight, bias, options).squeeze(0);
  const int64_t groups = options.groups;
  TREADLE_CHECK(x.dim() == 4 && weight.dim() == 4 && groups > 0 && weight.size(0) % groups == 0 &&
                    weight.size(1) * groups == x.size(1),
                "conv2d: x {} does not match weight {} in {} groups", x.shape(), weight.shape(), groups);
  TREADLE_CHECK(!bias.defined() || bias.shape() == Shape{weight.size(0)},
                "conv2d: bias {} does not match weight {}", bias.shape(), weight.shape());
  for (const Tensor& other : {weight, bias.defined() ? bias : weight}) {
    TREADLE_CHECK(other.dtype() == x.dtype() && other.device() == x.device(),
                  "conv2d: x is {} on {}, but its parameters are {} on {}", x.dtype(), x.device(),
                  other.dtype(), other.device());
  }
  const Windows windows = make_windows("conv2d", x, {weight.size(2), weight.size(3)}, options.stride,
                                       options.padding, options.dilation, false);
  const Convolution convolution(windows, groups, x.device());
  const Tensor images = (has_gpu_kernels(x) ? x : dense_as(x, windows.dtype)).detach();
  const Tensor filters = (has_gpu_kernels(x) ? weight : dense_as(weight, windows.dtype)).detach();
  return record("conv2d",
                convolution.forward(images, filters, bias.defined() ? bias.detach() : bias, x.dtype()),
                {x, weight, bias}, {images, filters},
                [convolution](const Backward& b) { return convolution.backward(b); });
}

Tensor max_pool2d(const Tensor& x, Size2d kernel, const Pool2dOptions& options) {
  return pool("max_pool2d", true, x, kernel, options);
}
Tensor avg_pool2d(const Tensor& x, Size2d kernel, const Pool2dOptions& options) {
  return pool("avg_pool2d", false, x, kernel, options);
}

Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output) {
  TREADLE_CHECK(
      (x.dim() == 3 || x.dim() == 4) && std::min({x.size(-2), x.size(-1), output.height, output.width}) > 0,
      "adaptive_avg_pool2d: cannot pool {} to {} by {}", x.shape(), output.height, output.width);
  if (output.height == 1 && output.width == 1) return mean(x, {-2, -1}, true);
  if (x.size(-2) % output.height == 0 && x.size(-1) % output.width == 0)
    return avg_pool2d(x, {x.size(-2) / output.height, x.size(-1) / output.width});
  return adaptive_mean(adaptive_mean(x.to(kernels::compute_dtype(x.dtype())), -2, output.height), -1,
                       output.width)
      .to(x.dtype());
}

}  // namespace treadle
