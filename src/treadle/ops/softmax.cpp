#include <treadle/ops/softmax.hpp>

#include <cmath>

#include <treadle/autograd/autocast.hpp>
#include <treadle/core/check.hpp>
#include <treadle/kernels/launch.hpp>
#include <treadle/ops/arguments.hpp>
#include <treadle/ops/fused_softmax.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle {

Tensor detail::fused_softmax(const char* op, const Tensor& x, kernels::SoftmaxArgs settings) {
  const Tensor input = dense_as(x, detail::row_kernel_dtype(x));
  const Tensor wide = Tensor::empty(x.shape(), input.dtype(), x.device());
  settings.width = x.size(-1);
  settings.rows = x.numel() / settings.width;
  settings.x = buffer_of(input);
  settings.out = buffer_of(wide);
  kernels::launch(x.device(), settings);
  return record(op, wide.to(x.dtype()), {x}, {wide}, [settings](const Backward& b) {
    const Tensor result = b.saved(0);
    const Tensor grad = dense_as(b.grad(), result.dtype());
    const Tensor out = empty_like(result);
    kernels::SoftmaxGradientArgs args = {settings, buffer_of(grad)};
    args.forward.x = buffer_of(result);
    args.forward.out = buffer_of(out);
    kernels::launch(out.device(), args);
    return Gradients{out};
  });
}

namespace {

/// The definition, in f32 or f64.
Tensor composed_softmax(const Tensor& x, int dim, bool logarithm) {
  const DType wide = kernels::compute_dtype(x.dtype());
  const Tensor out = x.detach() - reduce_elements(ReduceOp::max, x, 1U << dim, wide);
  if (logarithm) return sub_(out, log_(reduce_elements(ReduceOp::sum_exp_gaps, out, 1U << dim, wide)));
  return div_(out, reduce_elements(ReduceOp::sum, exp_(out), 1U << dim, wide));
}

/// For f64, and for dimensions that are not the innermost.
Tensor general_softmax(const char* op, const Tensor& x, int dim, bool logarithm) {
  const int64_t inner = contiguous_strides(x.shape())[dim];
  const int64_t width = x.size(dim);
  // The GPU's kernel gives a column to at most 32 threads, so a few long ones would leave it idle.
  const bool is_fused = x.device() == Device::cuda && x.dtype() != DType::f64 &&
                        width <= std::max<int64_t>(x.numel() / width, 1024);
  const Tensor out =
      is_fused ? Tensor::empty(x.shape(), DType::f32, x.device()) : composed_softmax(x, dim, logarithm);
  if (is_fused) {
    const Tensor input = dense_as(x, x.dtype());
    cuda::run(kernels::SoftmaxArgs{.x = buffer_of(input),
                                   .out = buffer_of(out),
                                   .rows = x.numel() / width / inner,
                                   .width = width,
                                   .logarithm = logarithm,
                                   .inner = inner});
  }
  return record(op, out.contiguous().to(x.dtype()), {x}, {out}, [dim, logarithm](const Backward& b) {
    const Tensor y = b.saved(0);
    const Tensor g = b.grad().to(y.dtype());
    if (logarithm) return Gradients{g - exp(y) * sum(g, {dim}, true)};
    return Gradients{y * (g - reduce_elements(ReduceOp::sum_products, g, 1U << dim, y.dtype(), {y}))};
  });
}

Tensor softmax_along(const char* op, const Tensor& x, int dim, bool logarithm) {
  if (const autograd::Caster cast(autograd::kToF32OnCuda, x); cast)
    return softmax_along(op, cast(x), dim, logarithm);
  TREADLE_CHECK(is_floating(x.dtype()), "{}: needs a floating-point tensor, not {}", op, x.dtype());
  dim = x.wrap_dim(dim, op, x.dim() == 0);
  if (x.numel() == 0) return x.clone();
  if (x.dim() == 0) return softmax_along(op, x.unsqueeze(0), 0, logarithm).squeeze(0);
  if (x.dtype() != DType::f64 && dim == x.dim() - 1)
    return detail::fused_softmax(op, x, {.logarithm = logarithm});
  if (x.dtype() != DType::f64 && contiguous_strides(x.shape())[dim] == 1)  // only sizes of 1 follow it
    return softmax_along(op, x.movedim(dim, -1), -1, logarithm).movedim(-1, dim);
  return general_softmax(op, x, dim, logarithm);
}

}  // namespace

Tensor softmax(const Tensor& x, int dim) { return softmax_along("softmax", x, dim, false); }
Tensor log_softmax(const Tensor& x, int dim) { return softmax_along("log_softmax", x, dim, true); }

}  // namespace treadle
