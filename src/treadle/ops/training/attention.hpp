#pragma once

#include <treadle/ops/attention.hpp>

namespace treadle {

/// What attention() does with a batch that has no pages: each of its sequences is a whole document, and
/// nothing is stored. It has a gradient, and never holds all the scores. qkv is dense f32 or bf16.
Tensor document_attention(const Tensor& qkv, const Batch& batch, const AttentionOptions& options);

}  // namespace treadle
