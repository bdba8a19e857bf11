// The layers of a model in training. Each is the op of that name in inference, with its gradient, and keeps
// its activations in the weight's compute dtype.
#pragma once

#include <functional>

#include <treadle/ops/linear.hpp>

namespace treadle {

/// A low-rank addition B A to a matrix that is stacked from parts, each adapted one with an A and a B of its
/// own.
struct Adapter {
  Tensor a;         // f32 [adapted parts * rank, inputs]; undefined for no adapter
  Tensor b;         // f32 [outputs, rank]
  Tensor selector;  // f32 [outputs, adapted parts, 1]: the scale where the output is that part's, else 0
};

/// An [outputs, inputs] matrix. If it is gated, the gate is its first half.
struct TrainingWeight {
  DType compute = DType::f32;
  Tensor dense;            // either this is defined...
  PackedMatrix quantized;  // ...or this
  Adapter adapter;

  /// f32, and undefined if the matrix is frozen. Backward adds to it in place, since a gradient that went
  /// through the graph would need a copy and a pass of its own.
  Tensor gradient;
  std::function<void()> on_gradient;  // if set, is called after each addition by a product

  /// In the compute dtype; a copy unless it is stored so.
  Tensor values() const { return dense.defined() ? dense.to(compute) : quantized.unpack(compute); }
  void accumulate_gradient(const Tensor& of_output, const Tensor& input) const;
};

// The weight must outlive the backward pass of these.
Tensor linear(const Tensor& x, const TrainingWeight& weight, const Tensor& bias, const Fusions& fusions);

/// The i32 `indices` must all be within the table.
Tensor gather_rows(const TrainingWeight& table, const Tensor& indices, const Tensor& addend);

Tensor normalize(const Tensor& x, const Norm& norm);

}  // namespace treadle
