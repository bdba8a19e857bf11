#include <cmath>

#include <treadle/autograd/autocast.hpp>
#include <treadle/core/check.hpp>
#include <treadle/ops/flash_attention.hpp>
#include <treadle/ops/fused_softmax.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle {
namespace {

double scale_of(const Tensor& query, const DotProductAttentionOptions& options) {
  return options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
}

/// Attention for the queries from `first_query` on. Causal ones have been given only the keys that the last
/// can see.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, int64_t first_query,
              const DotProductAttentionOptions& options) {
  const double scale = scale_of(query, options);
  Tensor scores = matmul(query, key.transpose(-1, -2));
  const bool is_fused = scores.dtype() != DType::f64 && scores.numel() > 0;
  const bool fuses_scale = is_fused && !options.mask.defined();
  if (!fuses_scale) scores = scores * scale;
  if (const Tensor& mask = options.mask; mask.defined()) {
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -INFINITY) : scores + mask;
  }
  Tensor weights;
  if (is_fused) {
    weights = detail::fused_softmax("softmax", scores,
                                    {.scale = fuses_scale ? static_cast<float>(scale) : 1,
                                     .empty_is_zero = true,
                                     .causal_rows = options.is_causal ? query.size(-2) : 0,
                                     .causal_start = first_query});
  } else {
    if (options.is_causal) {
      scores = where(tril(Tensor::ones({scores.size(-2), scores.size(-1)}, DType::boolean, scores.device()),
                          first_query),
                     scores, -INFINITY);
    }
    const Tensor is_empty = all(eq(scores, -INFINITY), {-1}, true);
    weights = where(is_empty, 0, softmax(where(is_empty, 0, scores), -1));
  }
  return matmul(dropout(weights, options.dropout), value);
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const DotProductAttentionOptions& options) {
  if (const autograd::Caster cast(autograd::kToHalf, query); cast) {
    DotProductAttentionOptions lowered = options;
    lowered.mask = cast(options.mask);
    return scaled_dot_product_attention(cast(query), cast(key), cast(value), lowered);
  }
  constexpr const char* kOp = "scaled_dot_product_attention";
  TREADLE_CHECK(is_floating(query.dtype()) && key.dtype() == query.dtype() && value.dtype() == query.dtype(),
                "{}: needs one floating-point dtype, not {}, {} and {}", kOp, query.dtype(), key.dtype(),
                value.dtype());
  TREADLE_CHECK(std::min({query.dim(), key.dim(), value.dim()}) >= (options.enable_gqa ? 3 : 2) &&
                    query.size(-1) == key.size(-1) && key.size(-2) == value.size(-2),
                "{}: query {}, key {} and value {} do not match", kOp, query.shape(), key.shape(),
                value.shape());
  TREADLE_CHECK(!options.is_causal || !options.mask.defined(),
                "{}: a mask cannot be given together with is_causal", kOp);
  if (Tensor out =
          detail::flash_attention(query, key, value, static_cast<float>(scale_of(query, options)), options);
      out.defined())
    return out;

  // Scores in 16 bits would lose what the softmax depends on.
  const DType wide = kernels::compute_dtype(query.dtype());
  const auto for_every_head = [&](const Tensor& shared) {
    if (!options.enable_gqa || shared.size(-3) == query.size(-3)) return shared.to(wide).contiguous();
    TREADLE_CHECK(shared.size(-3) > 0 && query.size(-3) % shared.size(-3) == 0,
                  "{}: {} heads cannot share {} evenly", kOp, query.size(-3), shared.size(-3));
    return repeat_interleave(shared.to(wide), query.size(-3) / shared.size(-3), -3);
  };
  const Tensor keys = for_every_head(key);
  const Tensor values = for_every_head(value);

  // Causal queries go in blocks, each of which skips the keys after it: up to half of the work.
  const int64_t block =
      std::max<int64_t>(query.device() == Device::cpu ? 96 : 512, ceil_div(query.size(-2), 8));
  if (!options.is_causal || query.size(-2) < 2 * block)
    return attend(query.to(wide), keys, values, 0, options).to(query.dtype());
  std::vector<Tensor> parts = query.to(wide).split(block, -2);
  for (int64_t first = 0; Tensor & part : parts) {
    const int64_t end = first + part.size(-2);
    part = attend(part, keys.slice(-2, 0, end), values.slice(-2, 0, end), std::exchange(first, end), options);
  }
  return cat(parts, -2).to(query.dtype());
}

}  // namespace treadle
