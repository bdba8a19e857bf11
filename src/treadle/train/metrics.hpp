// A run's record: metrics.jsonl, with a line for each step, and loss.svg.
#pragma once

#include <fstream>

#include <treadle/train/loss_curve.hpp>
#include <treadle/train/train.hpp>

namespace treadle::training {

class Metrics {
 public:
  /// Keeps the lines of the first `steps_done` steps. Any others are about to be taken again.
  Metrics(const std::filesystem::path& folder, int64_t steps_done);

  void add(const TrainStep& step);

  /// Brings the picture up to date, and the lines to the disk.
  void save() const;

  void report_losses(TrainResult& result) const;

 private:
  uintmax_t read_earlier(int64_t steps_done);
  void remember(const TrainStep& step);

  std::filesystem::path file_;
  std::ofstream out_;
  std::vector<LossPoint> training_;
  std::vector<LossPoint> validation_;
};

}  // namespace treadle::training
