// What a product is given. Pure host code.
#pragma once

#include <cstdint>

#include <treadle/kernels/args.hpp>

namespace treadle::cuda {

/// What the operands hold. tf32 is f32 in memory, rounded to 11 bits on its way into the tensor cores.
enum class Precision : uint8_t { f64, i64, f32, tf32, bf16, f16, e4m3, i8 };

constexpr int bytes_of(Precision precision) { return 8 >> static_cast<int>(precision) / 2; }

/// For f64, i64, f32, bf16, f16 and i8.
constexpr Precision precision_of(DType dtype) {
  switch (dtype) {
    case DType::f64: return Precision::f64;
    case DType::i64: return Precision::i64;
    case DType::bf16: return Precision::bf16;
    case DType::f16: return Precision::f16;
    case DType::i8: return Precision::i8;
    default: return Precision::f32;
  }
}

/// Matrices of [lines, depth]. Strides count elements, and may be anything.
struct Operand {
  const void* data = nullptr;
  int64_t line_stride = 0;
  int64_t depth_stride = 1;
  int64_t matrix_stride = 0;
};

/// One factor for each line of an operand, or with a stride of 0, one for them all. Absent if null.
struct Scales {
  const float* data = nullptr;
  int stride = 1;
};

/// out = activation(a bᵀ × scales + bias) + residual, for a stack of matrices. All but the product is
/// optional, and for results in f32, bf16 or f16.
struct Gemm {
  Precision precision = Precision::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Operand a;            // a line for each row of the result
  Operand b;            // a line for each column
  kernels::Buffer out;  // dense [batch, rows, width()]. f64 and i64 give themselves, and i8 may give i32.
  int64_t batch = 1;

  Scales a_scales;
  Scales b_scales;
  const float* bias = nullptr;  // [columns]
  Activation activation = Activation::identity;
  bool gated = false;        // columns alternate gate and value, and give activation(gate) × value
  kernels::Buffer residual;  // like out, which it may be; in any of the three dtypes

  /// No kernel that may still be running writes b, so its first tiles can be fetched before those end.
  bool b_is_constant = false;

  void* workspace = nullptr;  // of its plan's workspace_bytes, aligned to 16

  bool has_scales() const { return a_scales.data != nullptr || b_scales.data != nullptr; }
  bool is_affine() const { return activation == Activation::identity && !gated && residual.data == nullptr; }
  bool has_epilogue() const { return has_scales() || bias != nullptr || !is_affine(); }

  TREADLE_INLINE bool has_logistic_activation() const {
    return activation == Activation::silu || activation == Activation::gelu_tanh;
  }

  /// Whether eight sums at a time may move as vectors.
  TREADLE_INLINE bool has_aligned_outputs() const {
    const auto bits = [](const void* address) {
      return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(address));
    };
    return (bits(bias) | bits(residual.data) | bits(out.data) | 2 * static_cast<uint32_t>(columns)) % 16 == 0;
  }

  TREADLE_INLINE int64_t width() const { return gated ? columns / 2 : columns; }
};

}  // namespace treadle::cuda
