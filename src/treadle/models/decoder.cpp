#include <treadle/models/decoder.hpp>

#include <treadle/autograd/recompute.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/indexing.hpp>
#include <treadle/ops/post_norm.hpp>

namespace treadle {
namespace {

Tensor table_if_any(const Tensor& positions, const Tensor& frequencies) {
  return frequencies.defined() ? rotary_table(positions, frequencies) : Tensor();
}

Tensor keep_rows(const Tensor& x, const Tensor& rows) {
  return x.requires_grad() ? index_select(x, 0, rows) : gather_rows(x, rows);
}

/// x + norm(layer(input)), or without the norm if there is none.
Tensor add_branch(const Tensor& x, const nn::PackedLinear& layer, const Tensor& input, const Norm& norm) {
  return norm.weight.defined() ? post_norm(layer(input), norm, x) : layer(input, {.residual = x});
}

Tensor run_block(const Decoder& model, int layer, Tensor x, const Batch& batch, const Tensor& rotations) {
  const ModelSpec& spec = model.spec;
  const DecoderBlock& block = model.blocks[layer];
  const BlockSpec& settings = spec.blocks[layer];

  Tensor mixed = attention(block.qkv(x, {.norm = &block.attention_norm, .intermediate = true}), batch,
                           {.layer = layer,
                            .heads = spec.heads,
                            .scale = settings.attention_scale,
                            .rotary_table = rotations,
                            .norms = block.head_norms,
                            .window = settings.window,
                            .soft_cap = spec.attention_soft_cap});
  if (layer + 1 == std::ssize(model.blocks) && batch.logit_rows.defined()) {
    // Rows do not meet again after the last attention, so only the wanted ones go on.
    x = keep_rows(x, batch.logit_rows);
    mixed = keep_rows(mixed, batch.logit_rows);
  }
  x = add_branch(x, block.attention_output, mixed, block.attention_post_norm);

  const Tensor hidden = block.up(x, {.norm = &block.mlp_norm,
                                     .activation = spec.activation,
                                     .gated = settings.up.gated,
                                     .intermediate = true});
  return add_branch(x, block.down, hidden, block.mlp_post_norm);
}

}  // namespace

Tensor Decoder::hidden_states(const Batch& batch) const {
  const Tensor rotations = table_if_any(batch.positions, rotary_frequencies);
  const Tensor sliding_rotations = table_if_any(batch.positions, sliding_rotary_frequencies);
  Tensor x =
      token_embedding(batch.tokens, rotations.defined() ? Tensor() : position_embedding(batch.positions));
  if (spec.embedding_scale != 1) x *= spec.embedding_scale;

  for (int layer = 0; layer < std::ssize(blocks); ++layer) {
    const Tensor& table = spec.rotates_apart(spec.blocks[layer]) ? sliding_rotations : rotations;
    if (recomputes_blocks) {
      x = autograd::recompute_in_backward(
          [=, this](const Tensor& input) { return run_block(*this, layer, input, batch, table); }, x);
    } else {
      x = run_block(*this, layer, std::move(x), batch, table);
    }
  }
  return x;
}

Tensor Decoder::forward(const Batch& batch) const {
  Tensor logits = head(hidden_states(batch), {.norm = &final_norm});
  if (const auto cap = spec.logit_soft_cap) tanh_(logits /= *cap) *= *cap;
  return logits;
}

}  // namespace treadle
