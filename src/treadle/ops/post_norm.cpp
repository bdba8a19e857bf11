#include <treadle/ops/post_norm.hpp>

#include <treadle/kernels/launch.hpp>
#include <treadle/ops/arguments.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/training/linear.hpp>
#include <treadle/tensor/iterator.hpp>

namespace treadle {

Tensor post_norm(const Tensor& x, const Norm& norm, const Tensor& residual) {
  TREADLE_CHECK(x.dim() == 2, "post_norm: x must be [tokens, width], not {}", x.shape());
  if (x.dtype() != DType::f32 || tracks_gradient({x, norm.weight, norm.bias, residual}))
    return residual + normalize(x, norm);
  const detail::Arguments arguments("post_norm", x.device());
  const Tensor input = arguments.dense("x", x, x.shape());
  const Tensor weight = arguments.dense("weight", norm.weight, {x.size(1)});
  const Tensor bias = arguments.dense("bias", norm.bias, {x.size(1)});
  const Tensor addend = arguments.dense("residual", residual, x.shape());
  Tensor out = Tensor::empty(x.shape(), DType::f32, x.device());
  if (out.numel() == 0) return out;
  kernels::launch(x.device(),
                  kernels::NormArgs{.x = buffer_of(input),
                                    .out = buffer_of(out),
                                    .rows = x.size(0),
                                    .width = x.size(1),
                                    .norm = {data_or_null<float>(weight), data_or_null<float>(bias),
                                             norm.epsilon, norm.centered},
                                    .residual = data_or_null<float>(addend)});
  return out;
}

}  // namespace treadle
