#pragma once

#include <treadle/ops/linear.hpp>

namespace treadle {

/// residual + norm(x) for [tokens, width]. It is one kernel for f32 that needs no gradient, as in inference.
Tensor post_norm(const Tensor& x, const Norm& norm, const Tensor& residual);

}  // namespace treadle
