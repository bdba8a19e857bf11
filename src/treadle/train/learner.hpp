// One rank's part of each step: its rows through the model, the sum over the ranks, and the update.
#pragma once

#include <treadle/train/data.hpp>
#include <treadle/train/ranks.hpp>

namespace treadle::training {

class Learner {
 public:
  struct Outcome {
    double loss;
    double gradient_norm;
  };

  /// Keeps references to all but the model.
  Learner(TrainableModel model, const TrainingData& data, const TrainSettings& settings, const Ranks& ranks);

  const TrainableModel& model() const { return model_; }
  optim::FlatAdamW::State& moments() { return optimizer_.state(); }

  /// Over all passes and ranks.
  int64_t step_rows() const { return *settings_.batch * *settings_.accumulate * ranks_.count(); }

  /// Learns from the rows at `position`, without waiting for the GPU. Calling the result does wait, and every
  /// rank must do so before it starts the step after next.
  std::function<Outcome()> start_step(int64_t position, double learning_rate);

  double validation_loss() const;

  /// Whether the model, as it is now, gives a finite loss on the row at `position`.
  bool is_sound(int64_t position) const;

 private:
  std::function<std::array<double, 2>()> read_later(const Tensor& first, const Tensor& second);

  TrainableModel model_;
  const TrainingData& data_;
  const TrainSettings& settings_;
  const Ranks& ranks_;
  optim::FlatAdamW optimizer_;
  std::unique_ptr<GradientSums> sums_;
  std::shared_ptr<void> pinned_;  // two numbers each for two steps
  int64_t readings_ = 0;
};

}  // namespace treadle::training
