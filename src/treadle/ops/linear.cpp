#include <treadle/ops/linear.hpp>

#include <treadle/autograd/record.hpp>
#include <treadle/kernels/cuda/linear_plan.hpp>
#include <treadle/kernels/cuda_backend/timeline.hpp>
#include <treadle/kernels/launch.hpp>
#include <treadle/ops/arguments.hpp>
#include <treadle/ops/arrange.hpp>
#include <treadle/ops/cuda_gemm.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/tensor/iterator.hpp>

namespace treadle {
namespace {

kernels::Norm norm_for_kernel(const Norm& norm, const Tensor& x) {
  refuse_gradient("linear with a packed weight", {norm.weight, norm.bias});
  const auto checked = [&](const Tensor& parameter) {
    TREADLE_CHECK(parameter.shape() == Shape{x.size(1)} && parameter.is_contiguous() &&
                      parameter.device() == x.device(),
                  "linear: the norm of x {} needs contiguous parameters of [{}] on {}, not {} on {}",
                  x.shape(), x.size(1), x.device(), parameter.shape(), parameter.device());
    return parameter.data<float>();
  };
  return {checked(norm.weight), norm.bias.defined() ? checked(norm.bias) : nullptr, norm.epsilon,
          norm.centered};
}

Tensor linear_by_parts(const Tensor& x, const PackedMatrix& weight, const Tensor& bias,
                       const Fusions& fusions) {
  TREADLE_CHECK(
      !fusions.gated || (weight.parts().size() == 2 && weight.parts()[0].rows() * 2 == weight.rows()),
      "linear: a gated weight in several formats must be two halves");
  std::vector<Tensor> results;
  int64_t first = 0;
  for (const PackedMatrix& part : weight.parts()) {
    const Activation activation = fusions.gated && first > 0 ? Activation::identity : fusions.activation;
    results.push_back(linear(x, part, bias.defined() ? bias.narrow(0, first, part.rows()) : bias,
                             {.norm = fusions.norm,
                              .activation = activation,
                              .intermediate = fusions.intermediate && !fusions.gated}));
    first += part.rows();
  }
  Tensor y = fusions.gated ? results[0] * results[1] : cat(results, 1);
  if (fusions.residual.defined()) y = y + fusions.residual;
  return y.to(fusions.intermediate ? weight.input_dtype() : DType::f32);
}

}  // namespace

Tensor linear(const Tensor& x, const PackedMatrix& weight, const Tensor& bias, const Fusions& fusions) {
  const Device device = weight.device();
  const detail::Arguments arguments("linear", device);
  TREADLE_CHECK(x.dim() == 2 && x.size(1) == weight.columns(), "linear: x {} does not match weight [{}, {}]",
                x.shape(), weight.rows(), weight.columns());
  TREADLE_CHECK(!fusions.gated || weight.rows() % 2 == 0,
                "linear: a gated weight needs pairs of rows, but has {}", weight.rows());
  const cuda::Label label(
      {"linear", weight.rows(), weight.columns(), 2 * x.numel() * weight.rows(), weight.nbytes()});
  const bool has_norm = fusions.norm != nullptr;
  const Shape shape = {x.size(0), fusions.gated ? weight.rows() / 2 : weight.rows()};
  Tensor input = arguments.dense("x", x, x.shape(),
                                 has_norm || !weight.parts().empty() ? DType::f32 : weight.input_dtype());
  const Tensor dense_bias = arguments.dense("bias", bias, {weight.rows()});
  const Tensor residual = arguments.dense("residual", fusions.residual, shape);
  if (!weight.parts().empty()) return linear_by_parts(input, weight, dense_bias, fusions);

  const bool needs_alignment = device == Device::cuda && is_quantized(weight.format());
  if (needs_alignment && reinterpret_cast<uintptr_t>(input.raw_data()) % 16 != 0) input = input.clone();
  const Tensor normed = has_norm ? Tensor::empty(x.shape(), weight.input_dtype(), device) : Tensor();
  Tensor out = Tensor::empty(shape, fusions.intermediate ? weight.input_dtype() : DType::f32, device);
  if (out.numel() == 0) return out;
  kernels::LinearArgs args = {.x = buffer_of(input),
                              .rows = x.size(0),
                              .norm = has_norm ? norm_for_kernel(*fusions.norm, x) : kernels::Norm{},
                              .normed = buffer_of(normed),
                              .weight = weight.for_kernel(),
                              .bias = data_or_null<float>(dense_bias),
                              .activation = fusions.activation,
                              .gated = fusions.gated,
                              .residual = data_or_null<float>(residual),
                              .out = buffer_of(out)};
  Tensor unpacked;
  if (device == Device::cuda && args.weight.is_quantized() && args.rows > cuda::skinny::kMaxRows) {
    // With this many rows, unpacking once costs less than doing it for each tile.
    unpacked = weight.unpack(weight.dtype());
    args.weight = {buffer_of(unpacked), weight.rows(), weight.columns()};
  }
  if (device == Device::cuda && !cuda::is_skinny(args)) {
    if (has_norm) cuda::run(kernels::NormArgs{args.x, args.normed, args.rows, x.size(1), args.norm});
    cuda::Gemm product = cuda::product_of(args);
    product.b_is_constant = !unpacked.defined();
    detail::run_gemm(product);
    return out;
  }
  const int64_t bytes = device == Device::cpu ? cpu::workspace_bytes(args) : 0;
  const Tensor workspace = bytes > 0 ? Tensor::empty({bytes}, DType::u8, device) : Tensor();
  args.workspace = buffer_of(workspace).data;
  kernels::launch(device, args);
  return out;
}

}  // namespace treadle
