// The matrix products of training, outside any graph. Operands have one dtype, and any layout.
#pragma once

#include <treadle/tensor/tensor.hpp>

namespace treadle::detail {

/// a [rows, depth] times the transpose of b [columns, depth], plus the optional f32 bias and dense addend.
Tensor product_plus(const Tensor& a, const Tensor& b, const Tensor& bias = {}, const Tensor& addend = {});

/// Adds the same product to dense f32 `sums`.
void accumulate_product(const Tensor& sums, const Tensor& a, const Tensor& b);

}  // namespace treadle::detail
