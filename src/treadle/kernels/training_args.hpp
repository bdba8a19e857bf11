// What the kernels that train a language model are given. Arrays are dense unless strides are given, and the
// Buffers of one kernel all hold f32 or all bf16.
#pragma once

#include <treadle/kernels/tensor_args.hpp>

namespace treadle::kernels {

/// Calls `visitor` with a zero of the C++ type for f32 or bf16.
template <class Visitor>
void visit_training_dtype(DType dtype, Visitor&& visitor) {
  dtype == DType::f32 ? visitor(float{}) : visitor(BFloat16{});
}

/// out = activation(x) or, when `gated`, the activation of each row's first half times its second. Given the
/// gradient of that, out is the gradient of x instead.
struct ActivationArgs {
  Buffer x;
  Buffer grad;  // may be null
  Buffer out;
  int64_t rows;
  int64_t width;          // of the activation's result
  Activation activation;  // not the identity
  bool gated;
  /// CUDA only, and may be null. For each kSummedRows rows of an ungated gradient, the sums of their columns.
  float* sums = nullptr;

  static constexpr int kSummedRows = 32;

  TREADLE_INLINE int64_t input_width() const { return gated ? 2 * width : width; }
};

/// Normalises and then rotates each head of the queries and the keys.
struct TurnHeadsArgs {
  Buffer qkv;  // [rows, heads + 2 kv_heads, head_size]
  Buffer out;  // [rows, heads + kv_heads, head_size]
  int64_t rows;
  int heads;
  int kv_heads;
  int head_size;
  const float* rotary_table;  // [rows, head_size]; may be null
  HeadNorms norms;

  TREADLE_INLINE int64_t qkv_width() const { return (heads + int64_t{2} * kv_heads) * head_size; }
  TREADLE_INLINE int64_t out_width() const { return (int64_t{heads} + kv_heads) * head_size; }
};

/// `forward.out` is laid out like qkv. It holds the gradients of the turned heads, and receives those of qkv.
struct TurnHeadsGradientArgs {
  TurnHeadsArgs forward;
  float* weight_grads;  // [rows, 2, head_size]: each row's share for the two norms; may be null
};

/// Each row's cross-entropy. A negative target gives a loss and a gradient of 0.
struct LogitLossArgs {
  Buffer logits;  // [rows, width]
  int64_t rows;
  int64_t width;
  int64_t classes;  // the columns after these are padding, whose gradient is 0
  const int32_t* targets;
  float soft_cap;  // unless zero, a logit x counts as soft_cap tanh(x / soft_cap)
  float* losses;
  bool writes_gradient;  // of `scale` times each loss, over the logits
  float scale;
};

/// An f32 step of Adam on clipped gradients, which it then zeroes. With a norm that is not finite, it does
/// only the latter.
struct ClippedUpdateArgs {
  UpdateArgs step;
  BFloat16* rounded;  // receives the new parameters too; may be null
  const float* norm;  // of all the gradients
  float max_norm;     // 0 for no clipping

  TREADLE_INLINE bool is_finite() const { return *norm * 0 == 0; }
  TREADLE_INLINE float clip_factor() const {
    const float factor = max_norm / (*norm + 1e-6F);
    return max_norm > 0 && factor < 1 ? factor : 1;
  }
};

/// table[indices[i]] += source[order[i]], in that order. CUDA only.
struct AddRowsArgs {
  float* table;
  Buffer source;
  int64_t count;
  int64_t width;
  const int32_t* indices;  // sorted, and all within the table
  const int64_t* order;
};

/// product.out = a b + bias + addend, for one matrix of f32 or bf16. CPU only.
struct AddingGemmArgs {
  GemmArgs product;
  Buffer addend;  // like out, which it may be, and whose dtype it gives: f32, or that of the operands
};

/// Heads side by side, in rows that are `stride` elements apart.
struct HeadRows {
  void* data;
  int64_t stride;
};

/// Causal attention within each of some documents that lie end to end. CPU only.
struct DocumentAttentionArgs {
  DType dtype;
  HeadRows q, k, v, out;
  int heads;
  int kv_heads;
  int head_size;
  const int32_t* starts;  // [documents + 1]
  int documents;
  int longest;
  float scale;
  float soft_cap;  // unless zero, as in AttentionArgs
  int window;      // the most keys that a query sees, counting its own
  float* workspace;
};

/// `forward.out` holds the result's gradient.
struct DocumentAttentionGradientArgs {
  DocumentAttentionArgs forward;
  HeadRows of_q;
  float* of_kv;  // [rows, 2, heads, head_size]: what each query head gives to its keys, then to its values
};

}  // namespace treadle::kernels
