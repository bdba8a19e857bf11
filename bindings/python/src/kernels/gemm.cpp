#include <nanobind/stl/string_view.h>

#include <treadle/ops/cuda_gemm.hpp>

#include "call.hpp"

namespace treadle::python {
namespace {

Activation activation_named(const Call& call, std::string_view wanted) {
#define TREADLE_ROW(name, Functor, domain) \
  if (wanted == #name) return Activation::name;
  TREADLE_FOR_EACH_ACTIVATION(TREADLE_ROW)
#undef TREADLE_ROW
  call.require(false, "activation must be identity, relu, silu, gelu or gelu_tanh, not '{}'", wanted);
  return Activation::identity;
}

cuda::Scales scales_of(Call& call, const char* name, const OptionalArray& object, int64_t lines) {
  const Array scales = call.input(name, object, DType::f32);
  if (!scales.defined()) return {};
  call.require(scales.numel() == 1 || scales.numel() == lines, "{} must have 1 or {} elements, not {}", name,
               lines, scales.numel());
  return {scales.data<float>(), scales.numel() == 1 ? 0 : 1};
}

AnyArray gemm_kernel(const AnyArray& a_object, const AnyArray& b_object, const OptionalArray& a_scale,
                     const OptionalArray& b_scale, const OptionalArray& bias, std::string_view activation,
                     bool gated, const OptionalArray& residual_object, bool tf32,
                     const OptionalArray& out_object, const AnyStream& stream) {
  Call call("gemm", stream);
  const Array a =
      call.input("a", a_object, {DType::f64, DType::f32, DType::bf16, DType::f16, DType::i8, Float8::e4m3},
                 Layout::strided);
  const Array b = call.input("b", b_object, a.element, Layout::strided);
  call.require(std::min(a.dim(), b.dim()) >= 2 && std::max(a.dim(), b.dim()) <= 3 &&
                   a.size(-1) == b.size(-2) && (a.dim() + b.dim() < 6 || a.size(0) == b.size(0)),
               "a {} and b {} are not matrices, or stacks of them, that can be multiplied", a.shape(),
               b.shape());
  call.require(!tf32 || a.dtype() == DType::f32, "tf32 needs float32 operands");
  const auto operand = [](const Array& x, int lines, int depth) {
    return cuda::Operand{x.raw_data(), x.strides()[x.dim() + lines], x.strides()[x.dim() + depth],
                         x.dim() == 3 ? x.strides()[0] : 0};
  };
  cuda::Gemm problem = {.precision = a.element.is_float8() ? cuda::Precision::e4m3
                                     : tf32                ? cuda::Precision::tf32
                                                           : cuda::precision_of(a.dtype()),
                        .rows = a.size(-2),
                        .columns = b.size(-1),
                        .depth = a.size(-1),
                        .a = operand(a, -2, -1),
                        .b = operand(b, -1, -2),
                        .batch = a.dim() == 3   ? a.size(0)
                                 : b.dim() == 3 ? b.size(0)
                                                : 1,
                        .a_scales = scales_of(call, "a_scale", a_scale, a.size(-2)),
                        .b_scales = scales_of(call, "b_scale", b_scale, b.size(-1)),
                        .bias = data_or_null<float>(call.input("bias", bias, DType::f32, {b.size(-1)})),
                        .activation = activation_named(call, activation),
                        .gated = gated};
  const Shape shape = a.dim() + b.dim() > 4 ? Shape{problem.batch, problem.rows, problem.width()}
                                            : Shape{problem.rows, problem.width()};
  problem.residual = buffer_of(call.input("residual", residual_object, kFloats, shape));

  const Element usual = size_of(a.dtype()) > 1                              ? a.element
                        : a.dtype() == DType::i8 && !problem.has_epilogue() ? DType::i32
                                                                            : DType::bf16;
  const Element element = call.element_of(
      "out", out_object, {DType::f64, DType::f32, DType::bf16, DType::f16, DType::i32}, usual);
  const Array out = call.output("out", out_object, element, shape, Layout::dense, {"residual"});
  problem.out = buffer_of(out);
  detail::run_gemm(problem);
  return out.object;
}

const Family gemm_family([](nb::module_& module) {
  module.def(
      "gemm", gemm_kernel, "a"_a, "b"_a, nb::kw_only(), "a_scale"_a = nb::none(), "b_scale"_a = nb::none(),
      "bias"_a = nb::none(), "activation"_a = "identity", "gated"_a = false, "residual"_a = nb::none(),
      "tf32"_a = false, "out"_a = nb::none(), "stream"_a = nb::none(),
      "activation(a @ b * scales + bias) + residual, for matrices or stacks of them with any strides.");
});

}  // namespace
}  // namespace treadle::python
