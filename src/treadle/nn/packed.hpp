// The layers of a language model. Inference has frozen weights, packed for their device; a model in training
// has a TrainingWeight in their place.
#pragma once

#include <treadle/ops/linear.hpp>

namespace treadle {
struct TrainingWeight;
}

namespace treadle::nn {

struct PackedLinear {
  PackedMatrix weight;
  Tensor bias;  // may be undefined
  std::shared_ptr<const TrainingWeight> training;

  Tensor operator()(const Tensor& x, const Fusions& fusions = {}) const;
};

/// Packed like a PackedLinear's weight, so that a tied output head shares it.
struct PackedEmbedding {
  PackedMatrix weight;
  std::shared_ptr<const TrainingWeight> training;

  Tensor operator()(const Tensor& indices, const Tensor& addend = {}) const;
};

}  // namespace treadle::nn
