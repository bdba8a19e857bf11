#include <treadle/train/loop.hpp>

#include <cmath>

#include <treadle/core/check.hpp>
#include <treadle/train/settings.hpp>

namespace treadle::training {
namespace {

constexpr double kSecondsBetweenSaves = 600;

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

Loop::Loop(const TrainOptions& options, const TrainPlan& plan, const Ranks& ranks, Learner& learner,
           const OutputFolder* folder, RunState state)
    : options_(options),
      plan_(plan),
      ranks_(ranks),
      learner_(learner),
      folder_(folder),
      state_(std::move(state)) {
  if (folder_ != nullptr) metrics_.emplace(options.output, state_.steps);
}

TrainResult Loop::run() {
  const TrainSettings& settings = plan_.settings;
  const bool has_validation = plan_.validation_rows > 0;
  if (has_validation && state_.steps == 0) {
    TrainStep before;
    validate(before);
    report(before);
    began_ = Clock::now();  // or the first estimates of the time left would be far too high
  }
  Events events = agree_on_events();
  const auto ends = [&] {
    return state_.steps == settings.steps || events.is_interrupted || events.is_out_of_time;
  };
  while (!ends()) {
    start_step();
    events = agree_on_events();
    events.is_interrupted &= state_.steps != settings.steps;
    const bool validates =
        has_validation && !events.is_interrupted && (ends() || state_.steps % *settings.validate_every == 0);
    const bool saves =
        ends() || (settings.save_every ? state_.steps % *settings.save_every == 0 : events.is_save_due);
    // The GPU always has a step queued behind the one that the host waits for.
    const size_t ahead = plan_.device == Device::cuda && !validates && !saves ? 1 : 0;
    while (started_.size() > ahead) {
      TrainStep step = finish_oldest_step();
      if (validates && started_.empty()) validate(step);
      report(step);
    }
    if (metrics_ && (validates || saves)) metrics_->save();
    if (saves && !options_.no_save) save();
    if (validates || saves) step_began_ = Clock::now();
  }
  TrainResult result = {state_.steps, *settings.steps, events.is_interrupted, ranks_.own()};
  if (metrics_) metrics_->report_losses(result);
  return result;
}

Loop::Events Loop::agree_on_events() const {
  const auto [stops, late, due] =
      ranks_.sum<3>({static_cast<double>(options_.should_stop && options_.should_stop()),
                     static_cast<double>(options_.minutes && seconds_since(began_) >= 60 * *options_.minutes),
                     static_cast<double>(seconds_since(last_saved_) >= kSecondsBetweenSaves)});
  return {stops > 0, late > 0, due > 0};
}

void Loop::start_step() {
  const double rate = learning_rate_at(plan_.settings, state_.steps);
  started_.push_back(
      {{.step = ++state_.steps, .learning_rate = rate}, learner_.start_step(state_.position, rate)});
  state_.position += learner_.step_rows();
}

TrainStep Loop::finish_oldest_step() {
  TrainStep step = started_.front().step;
  const auto [loss, gradient_norm] = started_.front().outcome();
  started_.pop_front();
  check_finite(std::isfinite(loss), "loss", step.step);
  check_finite(std::isfinite(gradient_norm), "gradient", step.step);
  step.loss = loss;
  step.gradient_norm = gradient_norm;
  step.tokens_per_second =
      static_cast<double>(learner_.step_rows() * *plan_.settings.context) / seconds_since(step_began_);
  step.peak_bytes = allocator_for(plan_.device).statistics().peak_allocated_bytes;
  step_began_ = Clock::now();

  const double elapsed = seconds_since(began_);
  step.seconds_left = elapsed * static_cast<double>(*plan_.settings.steps - step.step) /
                      static_cast<double>(step.step - plan_.steps_done);
  if (options_.minutes)
    step.seconds_left = std::min(step.seconds_left, std::max(60 * *options_.minutes - elapsed, 0.0));
  return step;
}

void Loop::validate(TrainStep& step) {
  step.validation_loss = learner_.validation_loss();
  check_finite(std::isfinite(*step.validation_loss), "validation loss", step.step);
  step_began_ = Clock::now();
}

void Loop::report(const TrainStep& step) {
  if (!metrics_) return;
  metrics_->add(step);
  if (options_.on_step) options_.on_step(step);
}

void Loop::save() {
  if (folder_ != nullptr) {
    // A step's loss is from before its update, which may itself have ruined the weights.
    check_finite(learner_.is_sound(state_.position), "loss", state_.steps + 1);
    folder_->replace_checkpoint([&](const std::filesystem::path& file) {
      SavedRun::write(file, state_, learner_.model().parameters(), learner_.moments());
    });
  }
  ranks_.wait_for_all();
  saved_steps_ = state_.steps;
  last_saved_ = Clock::now();
}

void Loop::check_finite(bool is_finite, const char* what, int64_t step) const {
  if (is_finite) return;
  if (step <= 1) fail("the {} is not finite from the start; the model's weights may be damaged", what);
  if (metrics_) metrics_->save();
  fail("the {} at step {} is not finite; {} with a lower learning rate", what, step,
       saved_steps_ > 0 ? fmt::format("the checkpoint of step {} is intact, so resume", saved_steps_)
                        : "start again");
}

}  // namespace treadle::training
