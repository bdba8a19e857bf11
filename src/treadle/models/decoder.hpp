// The decoder-only transformer that every family is an instance of.
#pragma once

#include <vector>

#include <treadle/models/spec.hpp>
#include <treadle/nn/packed.hpp>
#include <treadle/ops/attention.hpp>

namespace treadle {

/// A norm that the family lacks has no weight.
struct DecoderBlock {
  Norm attention_norm;
  nn::PackedLinear qkv;
  HeadNorms head_norms;
  nn::PackedLinear attention_output;
  Norm attention_post_norm;
  Norm mlp_norm;
  nn::PackedLinear up;
  nn::PackedLinear down;
  Norm mlp_post_norm;
};

struct Decoder {
  ModelSpec spec;
  nn::PackedEmbedding token_embedding;
  nn::PackedEmbedding position_embedding;  // either this...
  Tensor rotary_frequencies;               // ...or this is defined
  Tensor sliding_rotary_frequencies;       // where blocks with a window have their own
  std::vector<DecoderBlock> blocks;
  Norm final_norm;
  nn::PackedLinear head;
  bool recomputes_blocks = false;  // in backward, rather than keep their activations

  Device device() const { return head.weight.device(); }
  DType dtype() const { return head.weight.dtype(); }

  /// Adds the batch's keys and values to the cache, and returns the f32 logits of its logit rows.
  Tensor forward(const Batch& batch) const;

  /// All of that but the final norm and the head, which training fuses with its loss.
  Tensor hidden_states(const Batch& batch) const;
};

}  // namespace treadle
