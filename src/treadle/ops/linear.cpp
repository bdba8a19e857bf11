#include <treadle/ops/linear.hpp>

#include <treadle/autograd/record.hpp>
#include <treadle/kernels/cuda/linear/plan.hpp>
#include <treadle/kernels/cuda_backend/timeline.hpp>
#include <treadle/kernels/launch.hpp>
#include <treadle/ops/arguments.hpp>
#include <treadle/ops/arrange.hpp>
#include <treadle/ops/cuda_gemm.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/quantize.hpp>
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

Tensor scratch(int64_t bytes, Device device) {
  return bytes > 0 ? Tensor::empty({bytes}, DType::u8, device) : Tensor();
}

void run_in_fp8(const kernels::LinearArgs& args) {
  const auto [codes, scales] = quantize_to_fp8(
      Tensor::from_memory(args.x.data, {args.rows, args.weight.columns}, args.x.dtype, Device::cuda));
  cuda::Gemm product = cuda::product_of(args);
  product.precision = cuda::Precision::e4m3;
  product.a.data = codes.raw_data();
  product.a_scales = {scales.data<float>()};
  product.b_scales = {args.weight.row_scales};
  product.b_is_constant = true;
  detail::run_gemm(product);
}

kernels::LinearArgs rows_of(kernels::LinearArgs args, int64_t first, int64_t count) {
  const int64_t outputs_before = first * (args.gated ? args.weight.rows / 2 : args.weight.rows);
  args.rows = count;
  args.x.data = static_cast<char*>(args.x.data) + first * args.weight.columns * size_of(args.x.dtype);
  args.out.data = static_cast<char*>(args.out.data) + outputs_before * size_of(args.out.dtype);
  if (args.residual != nullptr) args.residual += outputs_before;
  return args;
}

void run_layer_on_cuda(kernels::LinearArgs args, const PackedMatrix& weight) {
  const cuda::LinearPlan plan = cuda::plan_linear(args, cuda::gpu_limits());
  if (args.norm.weight != nullptr && !plan.fuses_norm()) {
    cuda::run(kernels::NormArgs{args.x, args.normed, args.rows, weight.columns(), args.norm});
    args.x = args.normed;
    args.norm = {};
  }
  if (plan.kernel == cuda::LinearPlan::Kernel::fp8_gemm) return run_in_fp8(args);
  if (plan.kernel == cuda::LinearPlan::Kernel::slices) {
    for (int64_t first = 0; first < args.rows; first += cuda::skinny::kMaxRows)
      run_layer_on_cuda(rows_of(args, first, std::min<int64_t>(cuda::skinny::kMaxRows, args.rows - first)),
                        weight);
    return;
  }
  if (plan.kernel == cuda::LinearPlan::Kernel::gemm) {
    const Tensor unpacked = args.weight.is_quantized() ? weight.unpack(weight.dtype()) : Tensor();
    if (unpacked.defined()) args.weight = {buffer_of(unpacked), weight.rows(), weight.columns()};
    cuda::Gemm product = cuda::product_of(args);
    product.b_is_constant = !unpacked.defined();
    return detail::run_gemm(product);
  }
  const Tensor workspace = scratch(plan.workspace_bytes, Device::cuda);
  args.workspace = buffer_of(workspace).data;
  cuda::run(args);
}

/// For a weight in one format, and arguments that have been checked and are dense.
void run_layer(const Tensor& x, const PackedMatrix& weight, const Tensor& bias, const Fusions& fusions,
               const Tensor& out) {
  const Device device = weight.device();
  const bool has_norm = fusions.norm != nullptr;
  Tensor input = has_norm ? x : x.to(weight.input_dtype());
  const bool needs_alignment = device == Device::cuda && is_quantized(weight.format());
  if (needs_alignment && reinterpret_cast<uintptr_t>(input.raw_data()) % 16 != 0) input = input.clone();
  const Tensor normed = has_norm ? Tensor::empty(x.shape(), weight.input_dtype(), device) : Tensor();
  kernels::LinearArgs args = {.x = buffer_of(input),
                              .rows = x.size(0),
                              .norm = has_norm ? norm_for_kernel(*fusions.norm, x) : kernels::Norm{},
                              .normed = buffer_of(normed),
                              .weight = weight.for_kernel(),
                              .bias = data_or_null<float>(bias),
                              .activation = fusions.activation,
                              .gated = fusions.gated,
                              .residual = data_or_null<float>(fusions.residual),
                              .out = buffer_of(out)};
  if (device == Device::cuda) return run_layer_on_cuda(args, weight);
  const Tensor workspace = scratch(cpu::workspace_bytes(args), device);
  args.workspace = buffer_of(workspace).data;
  cpu::run(args);
}

Tensor columns_of(const Tensor& tensor, int64_t first, int64_t count) {
  return tensor.defined() ? tensor.narrow(-1, first, count) : tensor;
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
    results.push_back(linear(x, part, columns_of(bias, first, part.rows()),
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
  const Shape shape = {x.size(0), fusions.gated ? weight.rows() / 2 : weight.rows()};
  const bool has_parts = !weight.parts().empty();
  const Tensor input = arguments.dense(
      "x", x, x.shape(), fusions.norm != nullptr || has_parts ? DType::f32 : weight.input_dtype());
  const Tensor dense_bias = arguments.dense("bias", bias, {weight.rows()});
  Fusions dense = fusions;
  dense.residual = arguments.dense("residual", fusions.residual, shape);
  // The parts of a single row are dense, and so can be written in place.
  if (has_parts && (fusions.gated || x.size(0) != 1))
    return linear_by_parts(input, weight, dense_bias, dense);

  Tensor out = Tensor::empty(shape, fusions.intermediate ? weight.input_dtype() : DType::f32, device);
  if (!has_parts && out.numel() > 0) run_layer(input, weight, dense_bias, dense, out);
  for (int64_t first = 0; const PackedMatrix& part : weight.parts()) {
    const auto own = [&](const Tensor& whole) { return columns_of(whole, first, part.rows()); };
    run_layer(input, part, own(dense_bias), {dense.norm, dense.activation, false, own(dense.residual)},
              own(out));
    first += part.rows();
  }
  return out;
}

}  // namespace treadle
