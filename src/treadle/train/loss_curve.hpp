// The picture of a run.
#pragma once

#include <span>
#include <string>

namespace treadle::training {

struct LossPoint {
  double step;
  double loss;
};

/// An SVG document. Either list may be empty.
std::string draw_loss_curve(std::span<const LossPoint> training, std::span<const LossPoint> validation);

}  // namespace treadle::training
