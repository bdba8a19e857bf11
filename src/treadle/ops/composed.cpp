#include <treadle/ops/composed.hpp>

#include <cmath>

#include <treadle/autograd/autocast.hpp>
#include <treadle/core/check.hpp>
#include <treadle/ops/ops.hpp>

namespace treadle {

Tensor squeeze(const Tensor& x, const Shape& dims) {
  std::vector<int> descending;
  for (const int64_t dim : dims) descending.push_back(x.wrap_dim(dim, "squeeze", x.dim() == 0 ? 1 : 0));
  std::ranges::sort(descending, std::greater());
  TREADLE_CHECK(std::ranges::adjacent_find(descending) == descending.end(), "squeeze: {} repeats a dimension",
                dims);
  Tensor result = x;
  for (const int dim : descending) result = result.squeeze(dim);
  return result;
}

Tensor tile(const Tensor& x, const Shape& counts) {
  Shape all = counts;
  while (all.rank() < x.dim()) all.insert(0, 1);
  return repeat(x, all);
}

Tensor roll(const Tensor& x, const Shape& shifts, const Shape& dims) {
  if (dims.rank() == 0 && shifts.rank() == 1) return roll(x.flatten(), shifts[0], 0).view(x.shape());
  TREADLE_CHECK(shifts.rank() == dims.rank() && dims.rank() > 0, "roll: shifts {} do not match dims {}",
                shifts, dims);
  Tensor result = x;
  for (int i = 0; i < dims.rank(); ++i) result = roll(result, shifts[i], x.wrap_dim(dims[i], "roll"));
  return result;
}

Tensor diag(const Tensor& x, int64_t diagonal) {
  TREADLE_CHECK(x.dim() == 1 || x.dim() == 2, "diag: expected a vector or a matrix, not {}", x.shape());
  if (x.dim() == 2) return x.diagonal(diagonal).clone();
  const int64_t side = x.numel() + std::abs(diagonal);
  Tensor matrix = Tensor::zeros({side, side}, x.dtype(), x.device());
  matrix.diagonal(diagonal).copy_(x);
  return matrix;
}

Tensor trace(const Tensor& x) {
  TREADLE_CHECK(x.dim() == 2, "trace: expected a matrix, not {}", x.shape());
  return sum(x.diagonal());
}

Tensor count_nonzero(const Tensor& x, const Shape& dims) { return sum(ne(x, 0), dims); }

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  TREADLE_CHECK(mask.dtype() == DType::boolean, "masked_select: the mask must hold bool, not {}",
                mask.dtype());
  const Shape shape = broadcast_shapes(x.shape(), mask.shape(), "masked_select");
  return index(x.expand(shape), {mask.expand(shape)});
}

Tensor trunc_divide(Operand a, Operand b) {
  if (is_floating(result_type({a, b}))) return trunc(a / b);
  const Tensor below = floor_divide(a, b);
  return below + (lt(below, 0) & ne(remainder(a, b), 0));
}

Tensor round(const Tensor& x, int decimals) {
  if (decimals == 0) return round(x);
  TREADLE_CHECK(is_floating(x.dtype()), "round: decimals need a floating-point tensor, not {}", x.dtype());
  const double scale = std::pow(10.0, std::abs(decimals));
  const Tensor wide = x.to(promote_types(x.dtype(), DType::f32));
  return (decimals > 0 ? round(wide * scale) / scale : round(wide / scale) * scale).to(x.dtype());
}

Tensor softplus(const Tensor& x, double beta, double threshold) {
  if (const autograd::Caster cast(autograd::kToF32OnCuda, x); cast) return softplus(cast(x), beta, threshold);
  if (beta == 1 && threshold == 20) return softplus(x);
  const Tensor scaled = x * beta;
  return where(gt(scaled, threshold), x, softplus(scaled) / beta);
}

Tensor addcmul(const Tensor& x, const Tensor& a, const Tensor& b, Scalar scale) {
  return add_scaled(x, a * b, scale);
}
Tensor addcdiv(const Tensor& x, const Tensor& a, const Tensor& b, Scalar scale) {
  return add_scaled(x, a / b, scale);
}

const Tensor& addcmul_(const Tensor& x, const Tensor& a, const Tensor& b, Scalar scale) {
  return add_scaled_(x, a * b, scale);
}

const Tensor& addcdiv_(const Tensor& x, const Tensor& a, const Tensor& b, Scalar scale) {
  return add_scaled_(x, a / b, scale);
}

Tensor mv(const Tensor& matrix, const Tensor& vector) {
  if (const autograd::Caster cast(autograd::CastRule{autograd::CastTo::as_is, autograd::CastTo::half},
                                  matrix);
      cast)
    return mv(cast(matrix), cast(vector));
  TREADLE_CHECK(matrix.dim() == 2 && vector.dim() == 1, "mv: expected a matrix and a vector, not {} and {}",
                matrix.shape(), vector.shape());
  return matmul(matrix, vector);
}

Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, Scalar beta, Scalar alpha) {
  if (const autograd::Caster cast(autograd::kToHalf, a); cast)
    return addmm(cast(x), cast(a), cast(b), beta, alpha);
  const Tensor product = mm(a, b);
  const Tensor base = x.expand(product.shape());
  if (beta.real() == 0) return product * alpha;
  return add_scaled(beta.real() == 1 ? base : base * beta, product, alpha);
}

Tensor unit_vectors(const Tensor& x, double p, const Shape& dims, double epsilon) {
  return x / clamp_min(norm(x, p, dims, true), epsilon);
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int dim, double epsilon) {
  if (const autograd::Caster cast(autograd::kToF32OnCuda, a); cast)
    return cosine_similarity(cast(a), cast(b), dim, epsilon);
  const Shape shape = broadcast_shapes(a.shape(), b.shape(), "cosine_similarity");
  return sum(
      unit_vectors(a.expand(shape), 2, {dim}, epsilon) * unit_vectors(b.expand(shape), 2, {dim}, epsilon),
      {dim});
}

Tensor conv2d_same(const Tensor& x, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  TREADLE_CHECK(options.stride.height == 1 && options.stride.width == 1,
                "conv2d: padding \"same\" needs a stride of 1, not ({}, {})", options.stride.height,
                options.stride.width);
  const int64_t rows = options.dilation.height * (weight.size(-2) - 1);
  const int64_t columns = options.dilation.width * (weight.size(-1) - 1);
  const bool is_even = rows % 2 == 0 && columns % 2 == 0;
  return conv2d(is_even ? x : pad(x, {0, columns % 2, 0, rows % 2}), weight, bias,
                {.padding = {rows / 2, columns / 2}, .dilation = options.dilation, .groups = options.groups});
}

}  // namespace treadle
