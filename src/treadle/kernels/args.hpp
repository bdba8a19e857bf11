// What the kernels of a language model are given: pointers and sizes. The same description goes to either
// back end, whose `run` overloads take one each. Arrays are row-major and dense unless strides are given.
#pragma once

#include <cstdint>

#include <treadle/core/integers.hpp>
#include <treadle/core/weight_format.hpp>
#include <treadle/kernels/math/op_list.hpp>
#include <treadle/kernels/math/sampling.hpp>

namespace treadle::kernels {

struct Buffer {
  void* data = nullptr;
  DType dtype = DType::f32;
};

/// A [rows, columns] matrix: row-major, or in the CPU's panels (see cpu/panel_layout.hpp). A quantised one is
/// bytes: blocks, in the panels of math/block_panels.hpp, or rows of FP8.
struct Matrix {
  Buffer values;
  int64_t rows = 0;
  int64_t columns = 0;
  bool in_panels = false;
  WeightFormat block_format = {};  // of a quantised one
  float* row_scales = nullptr;     // of one in FP8

  TREADLE_INLINE bool is_quantized() const { return values.dtype == DType::u8; }
  TREADLE_INLINE bool has_blocks() const { return is_quantized() && row_scales == nullptr; }
};

/// Rounds floats to GGUF's blocks. CPU only.
struct QuantizeArgs {
  const float* weights;
  int64_t count;
  WeightFormat format;
  uint8_t* blocks;
};

/// Writes source row i to row `first_row + i * row_step` of a matrix in panels. The source has the same
/// dtype, or is dense rows of GGUF's blocks.
struct PackArgs {
  Matrix packed;
  const void* source;
  int64_t source_rows;
  int64_t source_strides[2];
  int64_t first_row;
  int64_t row_step;
};

/// out[i] = table[rows[i]] + addend[i]. A row outside the table is an IndexError.
struct GatherArgs {
  Matrix table;
  const int32_t* rows;  // for a quantised table, null means all of them
  int64_t count;
  const float* addend;  // may be null
  Buffer out;
};

/// LayerNorm when `centered`, else RMSNorm.
struct Norm {
  const float* weight = nullptr;  // may be null
  const float* bias = nullptr;    // may be null
  float epsilon = 0;
  bool centered = false;
};

/// out = norm(x) + residual.
struct NormArgs {
  Buffer x;
  Buffer out;
  int64_t rows;
  int64_t width;
  Norm norm;
  const float* residual = nullptr;  // may be null
};

/// out = activation(norm(x) weightᵀ + bias) + residual, where all but the product is optional.
struct LinearArgs {
  Buffer x;  // [rows, weight.columns]; in the dtype of `normed` unless there is a norm
  int64_t rows;
  Norm norm;      // absent when its weight is null
  Buffer normed;  // scratch like x. f32 on the CPU; on CUDA the weight's dtype, or bf16 if it is quantised
  Matrix weight;
  const float* bias;
  Activation activation;
  bool gated;  // weight rows alternate gate and value, and out = activation(gate) * value is half as wide
  const float* residual;
  Buffer out;       // f32, or the dtype of `normed`
  void* workspace;  // of as many bytes as the back end asks for
};

/// table[i] = the cosines of positions[i] * frequencies, then the sines.
struct RotaryArgs {
  const int32_t* positions;
  int64_t rows;
  const float* frequencies;
  int64_t frequency_count;
  float* table;
};

/// A page of the KV cache holds this many positions of one sequence, for every layer and head.
inline constexpr int kPageTokens = 64;
inline constexpr int kMaxHeadSize = 256;

/// A page is [layers, kv_heads, keys then values] tiles. Each back end orders a tile's elements its own way.
struct KvLayout {
  DType dtype = DType::f32;
  int layers = 0;
  int kv_heads = 0;
  int head_size = 0;

  TREADLE_INLINE int padded_head_size() const { return round_up(head_size, 16); }
  TREADLE_INLINE int64_t tile_elements() const { return int64_t{kPageTokens} * padded_head_size(); }
  /// In elements from the start of the page. The head's values follow its keys.
  TREADLE_INLINE int64_t keys_offset(int layer, int kv_head) const {
    return (int64_t{layer} * kv_heads + kv_head) * 2 * tile_elements();
  }
  int64_t page_bytes() const { return keys_offset(layers, 0) * size_of(dtype); }
};

/// RMSNorm over each head of the queries and of the keys. The weights are [head_size], or both null.
struct HeadNorms {
  const float* query_weight = nullptr;
  const float* key_weight = nullptr;
  float epsilon = 0;
};

/// Normalises and rotates queries and keys, appends keys and values to the cache, and attends causally over
/// it.
struct AttentionArgs {
  Buffer qkv;  // [rows, heads + 2 kv_heads, head_size]; f32 on the CPU
  Buffer out;  // [rows, heads, head_size], in the same dtype
  int rows;
  int heads;
  float scale;             // above zero
  float soft_cap = 0;      // unless zero, a scaled score s becomes soft_cap tanh(s / soft_cap)
  int window = INT32_MAX;  // the most keys that a query sees, counting its own
  HeadNorms norms;
  const float* rotary_table;  // [rows, head_size]; may be null
  KvLayout cache;
  int layer;
  const int32_t* positions;    // [rows]; consecutive within a sequence
  const int32_t* page_starts;  // [rows]: where the row's sequence starts in `pages`; negative for padding
  void* const* pages;
  const int32_t* sequence_starts;  // [sequences + 1]: each one's first row, then `rows`
  int sequences;
  int longest_sequence;  // in rows
  float* workspace;

  /// Heads are numbered through queries, keys, then values. Null for one that is not normalised.
  TREADLE_INLINE const float* norm_weight(int64_t head) const {
    return head < heads ? norms.query_weight : head < heads + cache.kv_heads ? norms.key_weight : nullptr;
  }
  TREADLE_INLINE int oldest_visible(int position) const {
    return position < window ? 0 : position - window + 1;
  }
};

/// Draws one token for each request.
struct SampleArgs {
  const float* logits;
  int64_t row_stride;
  int vocabulary;  // logits past this are never chosen
  const SampleRequest* requests;
  int count;
  float* scratch;   // [count, 2, vocabulary]
  int32_t* tokens;  // [count]; kNoToken where the logits hold a NaN or no finite maximum
  int32_t* feed;    // [count]; the same with 0 for kNoToken, safe for the next step to embed unseen
};

/// Reads a buffer as fast as the device can, to measure its bandwidth.
struct ReadProbeArgs {
  const float* data;  // aligned to 256 bytes
  int64_t count;      // a multiple of 2^20
  float* sink;        // one value, so that the work cannot be optimised away
};

/// Multiplies and adds as fast as the device can for weights of this dtype, to measure its peak.
struct ArithmeticProbeArgs {
  DType dtype;
  int64_t repeats;
  float* sink;
  double* operations;  // on the host; receives how many were launched
};

}  // namespace treadle::kernels
