#include <treadle/ops/training/attention.hpp>

#include <treadle/core/check.hpp>
#include <treadle/kernels/training.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/ops/training/attenders.hpp>
#include <treadle/tensor/iterator.hpp>

namespace treadle {
namespace {

/// Where the heads are in a row, and what happens to queries and keys before they meet.
struct HeadTurner {
  bool is_needed() const { return table.defined() || norms.query_weight.defined(); }

  kernels::TurnHeadsArgs args_for(const Tensor& qkv, const Tensor& out) const {
    return {buffer_of(qkv),
            buffer_of(out),
            qkv.size(0),
            heads,
            kv_heads,
            size,
            data_or_null<float>(table),
            {data_or_null<float>(norms.query_weight), data_or_null<float>(norms.key_weight), norms.epsilon}};
  }

  detail::Qkv split(const Tensor& queries_and_keys, const Tensor& qkv) const {
    const Tensor first = queries_and_keys.unflatten(1, {-1, size});
    return {first.narrow(1, 0, heads), first.narrow(1, heads, kv_heads),
            qkv.unflatten(1, {-1, size}).narrow(1, heads + kv_heads, kv_heads)};
  }

  detail::Qkv turn(const Tensor& qkv) const {
    if (!is_needed()) return split(qkv, qkv);
    const Tensor out = Tensor::empty({qkv.size(0), args_for(qkv, {}).out_width()}, qkv.dtype(), qkv.device());
    kernels::launch(qkv.device(), args_for(qkv, out));
    return split(out, qkv);
  }

  /// Changes `grad` in place, and gives the gradients of qkv and of the two norms.
  Gradients turn_back(const Tensor& qkv, const Tensor& grad, bool wants_norms) const {
    const Tensor shares =
        wants_norms ? Tensor::empty({qkv.size(0), 2, size}, DType::f32, qkv.device()) : Tensor();
    if (is_needed())
      kernels::launch(qkv.device(),
                      kernels::TurnHeadsGradientArgs{args_for(qkv, grad), data_or_null<float>(shares)});
    if (!wants_norms) return {grad, {}, {}};
    const Tensor of_norms = sum(shares, {0});
    return {grad, of_norms.select(0, 0), of_norms.select(0, 1)};
  }

  int heads;
  int kv_heads;
  int size;
  Tensor table;
  HeadNorms norms;
};

}  // namespace

Tensor document_attention(const Tensor& qkv, const Batch& batch, const AttentionOptions& options) {
  const HeadTurner turner = {options.heads, batch.cache.kv_heads, batch.cache.head_size, options.rotary_table,
                             options.norms};
  TREADLE_CHECK(
      (qkv.dtype() == DType::f32 || qkv.dtype() == DType::bf16) && qkv.is_contiguous() &&
          qkv.shape() == Shape({batch.positions.numel(), turner.args_for(qkv, {}).qkv_width()}),
      "attention: without a cache, qkv must be dense f32 or bf16 with a row for each position, not {} {}",
      qkv.dtype(), qkv.shape());
  const detail::Documents documents = {batch.sequence_starts, batch.longest_sequence, options.scale,
                                       std::min(options.window.value_or(INT32_MAX), batch.longest_sequence),
                                       options.soft_cap};
  const detail::Attender& attender = detail::attender_for(qkv, turner.size, documents);
  const detail::Attended result = attender.attend(turner.turn(qkv.detach()), documents);
  // The turned heads are not saved: turning them again is one quick pass.
  return record("attention", result.out.flatten(1).detach(),
                {qkv, options.norms.query_weight, options.norms.key_weight},
                {qkv, result.out, result.log_sums}, [turner, documents, &attender](const Backward& b) {
                  const Tensor input = b.saved(0).detach(), grad = empty_like(input), out = b.saved(1);
                  attender.differentiate(turner.turn(input), documents, {out, b.saved(2)},
                                         b.grad().contiguous().view(out.shape()), turner.split(grad, grad));
                  return turner.turn_back(input, grad, b.needs(1) || b.needs(2));
                });
}

}  // namespace treadle
