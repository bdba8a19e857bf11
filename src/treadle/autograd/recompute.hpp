// Activation checkpointing: trading a second forward pass for the memory of the first.
#pragma once

#include <functional>

#include <treadle/tensor/tensor.hpp>

namespace treadle::autograd {

/// Returns function(x), but keeps only x for backward, which calls the function again; so it must give a new
/// tensor, and the same values each time. Whatever else it uses gets its gradient through grad(), which means
/// that only backward() sees those.
Tensor recompute_in_backward(std::function<Tensor(const Tensor&)> function, const Tensor& x);

}  // namespace treadle::autograd
