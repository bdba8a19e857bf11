#include <treadle/nn/packed.hpp>

#include <treadle/ops/training/linear.hpp>

namespace treadle::nn {

Tensor PackedLinear::operator()(const Tensor& x, const Fusions& fusions) const {
  return training ? linear(x, *training, bias, fusions) : linear(x, weight, bias, fusions);
}

Tensor PackedEmbedding::operator()(const Tensor& indices, const Tensor& addend) const {
  return training ? gather_rows(*training, indices, addend) : gather_rows(weight, indices, addend);
}

}  // namespace treadle::nn
