// The matmul of a transformer, with its neighbours fused in.
#pragma once

#include <treadle/kernels/math/op_list.hpp>
#include <treadle/ops/packed_matrix.hpp>

namespace treadle {

/// layer_norm when `centered`, else rms_norm. The weight and the optional bias are contiguous f32.
struct Norm {
  Tensor weight;
  Tensor bias;
  float epsilon = 1e-5F;
  bool centered = true;
};

/// Steps to run in the same kernel as a product. Composed from plain ops, they are:
///
///     y = linear(norm ? layer_norm or rms_norm of x : x, weight, bias)
///     y = gated ? activation(y[:, 0::2]) * y[:, 1::2] : activation(y)
///     y = y + residual
///
/// A gated weight whose gate and value differ in format has them as its two parts, and not in turns.
struct Fusions {
  const Norm* norm = nullptr;
  Activation activation = Activation::identity;
  bool gated = false;
  Tensor residual;
  /// The result is f32 unless this says that it only feeds attention or another product. It then comes in
  /// the weight's input_dtype(), which those would round it to anyway.
  bool intermediate = false;
};

/// x [tokens, in] times the transpose of weight [out, in], plus the optional bias [out], summed in f32. For
/// inference: it refuses inputs that require a gradient. For a quantised weight the CPU rounds x to int8,
/// with a scale for each 32 values. The GPU rounds x to bf16, and with many rows the weight too, or x to FP8
/// if the weight is.
Tensor linear(const Tensor& x, const PackedMatrix& weight, const Tensor& bias = {},
              const Fusions& fusions = {});

}  // namespace treadle
