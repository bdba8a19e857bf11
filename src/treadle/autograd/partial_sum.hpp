#pragma once

#include <treadle/tensor/tensor.hpp>

namespace treadle::autograd {

/// For a gradient function: takes what later ops have already given to one of its inputs, which is undefined
/// if none has. The function must then add that to its own result, which its kernel may do without a further
/// pass.
Tensor take_partial_sum(size_t input);

}  // namespace treadle::autograd
