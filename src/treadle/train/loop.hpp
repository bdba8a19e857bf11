// The training loop: when to step, validate, report, save and stop.
#pragma once

#include <chrono>
#include <deque>

#include <treadle/train/learner.hpp>
#include <treadle/train/metrics.hpp>
#include <treadle/train/output_folder.hpp>
#include <treadle/train/saved_run.hpp>

namespace treadle::training {

class Loop {
 public:
  /// Only the first rank has a `folder`. `state` is where the learner stands.
  Loop(const TrainOptions& options, const TrainPlan& plan, const Ranks& ranks, Learner& learner,
       const OutputFolder* folder, RunState state);

  /// Ends with a checkpoint of the last step.
  TrainResult run();

 private:
  using Clock = std::chrono::steady_clock;

  /// What depends on signals and clocks, which every rank must see alike.
  struct Events {
    bool is_interrupted;
    bool is_out_of_time;
    bool is_save_due;
  };
  struct Started {
    TrainStep step;
    std::function<Learner::Outcome()> outcome;
  };

  Events agree_on_events() const;
  void start_step();
  TrainStep finish_oldest_step();
  void validate(TrainStep& step);
  void report(const TrainStep& step);
  void save();
  void check_finite(bool is_finite, const char* what, int64_t step) const;

  const TrainOptions& options_;
  const TrainPlan& plan_;
  const Ranks& ranks_;
  Learner& learner_;
  const OutputFolder* folder_;
  std::optional<Metrics> metrics_;
  RunState state_;
  int64_t saved_steps_ = state_.steps;
  std::deque<Started> started_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point last_saved_ = began_;
  Clock::time_point step_began_ = began_;
};

}  // namespace treadle::training
