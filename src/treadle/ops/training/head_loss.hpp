// The output head and cross-entropy as one op. Logits are the largest array of a step by far, so it makes a
// few rows of them at a time, and takes their gradient at once instead of keeping them for backward.
#pragma once

#include <treadle/ops/training/linear.hpp>

namespace treadle {

struct HeadLossOptions {
  int64_t classes;  // the head's rows after these are padding
  std::optional<float> soft_cap;
  std::optional<float> gradient_scale;  // if given, the gradient of this times the loss is taken too
};

struct HeadLoss {
  Tensor total;  // an f32 scalar
  Tensor of_x;   // the head's own gradient has been added to it
};

/// Sums the cross-entropy of x headᵀ over the rows. `targets` is i32, below `classes`, and negative for a row
/// that does not count.
HeadLoss head_loss(const Tensor& x, const TrainingWeight& head, const Tensor& targets,
                   const HeadLossOptions& options);

}  // namespace treadle
