#pragma once

#include <treadle/kernels/math/sampling.hpp>
#include <treadle/tensor/tensor.hpp>

namespace treadle {

/// Draws a token from the f32 `logits` [rows, vocabulary] for each SampleRequest in the bytes of `requests`,
/// and returns them as i32, with kNoToken for a row that is not finite. `feed` receives them too, with 0 in
/// place of kNoToken. To rule out the last ids, pass a narrowed view. The result is the start of `out`, if
/// that is given.
Tensor sample(const Tensor& logits, const Tensor& requests, const Tensor& feed, const Tensor& out = {});

}  // namespace treadle
