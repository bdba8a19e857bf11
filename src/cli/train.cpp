#include <nlohmann/json.hpp>

#include <cli/commands.hpp>
#include <cli/output.hpp>
#include <treadle/core/check.hpp>
#include <treadle/core/platform.hpp>
#include <treadle/core/process.hpp>

namespace treadle::cli {
namespace {

/// "1,234,567".
std::string with_commas(int64_t count) {
  return count < 1000 ? fmt::to_string(count)
                      : fmt::format("{},{:03}", with_commas(count / 1000), count % 1000);
}

std::string as_clock(double seconds) {
  const int64_t whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

/// On a terminal, one line that is redrawn, and kept at each validation. In a log, a line every ten seconds.
class TrainingProgress {
 public:
  TrainingProgress() = default;
  TrainingProgress(const TrainingProgress&) = delete;
  TrainingProgress& operator=(const TrainingProgress&) = delete;
  ~TrainingProgress() {
    if (is_unfinished_) std::fputc('\n', stderr);
  }

  void start(const TrainPlan& plan) {
    const TrainSettings& settings = plan.settings;
    steps_ = *settings.steps;
    const int64_t rows = *settings.batch * *settings.accumulate * plan.ranks;
    fmt::print(stderr, "training {} parameters in {} on {}{}\n", with_commas(plan.trained_parameters),
               *settings.precision, plan.device, plan.ranks > 1 ? fmt::format(", {} ranks", plan.ranks) : "");
    fmt::print(stderr, "data: {} rows of {} tokens, and {} for validation\n", with_commas(plan.training_rows),
               with_commas(*settings.context), with_commas(plan.validation_rows));
    fmt::print(stderr, "plan: {} steps of {} tokens ({:.3g} epochs), learning rate {}{}\n",
               with_commas(steps_), with_commas(rows * *settings.context), *settings.epochs,
               *settings.learning_rate,
               plan.steps_done > 0 ? fmt::format("; resuming after step {}", plan.steps_done) : "");
  }

  void show(const TrainStep& step) {
    std::string line = fmt::format("step {:>{}}/{}", step.step, fmt::to_string(steps_).size(), steps_);
    const bool is_kept = !is_terminal_ || step.validation_loss || step.step == steps_;
    if (step.loss) {
      ++since_shown_.steps;
      since_shown_.loss += *step.loss;
      since_shown_.seconds_per_token += 1 / step.tokens_per_second;
      if (!step.validation_loss && step.step != steps_ && seconds_between(shown_) < (is_terminal_ ? 0.2 : 10))
        return;
      const auto [steps, loss, seconds_per_token] = std::exchange(since_shown_, {});
      line += fmt::format("  loss {:.4f}  {} tokens/s  {} left", loss / steps,
                          with_commas(std::llround(steps / seconds_per_token)), as_clock(step.seconds_left));
      shown_ = Clock::now();
    }
    if (step.validation_loss) line += fmt::format("  validation {:.4f}", *step.validation_loss);
    fmt::print(stderr, "{}{}{}", is_terminal_ ? "\r\x1b[K" : "", line, is_kept ? "\n" : "");
    is_unfinished_ = !is_kept;
  }

 private:
  struct Sums {
    double steps = 0, loss = 0, seconds_per_token = 0;
  };

  const bool is_terminal_ = platform::stderr_is_terminal();
  bool is_unfinished_ = false;
  int64_t steps_ = 0;
  Sums since_shown_;
  Clock::time_point shown_;
};

TrainResult train_with_progress(const Common& common, const TrainCommand& command) {
  TrainOptions options = command.options;
  options.data = {command.data.begin(), command.data.end()};
  options.validation_data = {command.validation_data.begin(), command.validation_data.end()};
  options.output = command.out;
  options.settings.weights = common.load.weights;
  options.chat_template = with_template({}, command.template_file).chat_template;
  options.device = common.load.device;
  options.threads = common.load.threads;

  const platform::StopSignals signals;
  TrainingProgress progress;
  options.should_stop = platform::StopSignals::arrived;
  options.on_start = [&](const TrainPlan& plan) { progress.start(plan); };
  options.on_step = [&](const TrainStep& step) { progress.show(step); };
  options.on_download = [&](const DownloadProgress& download) {
    TREADLE_CHECK(!platform::StopSignals::arrived(), "interrupted while downloading");
    common.load.on_download(download);
  };
  return train(common.model, options);
}

}  // namespace

void run(const Common& common, const TrainCommand& command) {
  const TrainResult result = train_with_progress(common, command);
  if (result.rank != 0) return;
  TREADLE_CHECK(!result.interrupted, "interrupted after step {} of {}{}", result.steps, result.planned_steps,
                command.options.no_save ? "" : "; add --resume to go on from there");
  nlohmann::ordered_json facts = {
      {"path", command.out}, {"steps", result.steps}, {"planned_steps", result.planned_steps}};
  std::string text =
      fmt::format("wrote {}{} after {} of {} steps", command.options.no_save ? "only metrics to " : "",
                  command.out, result.steps, result.planned_steps);
  if (result.loss) facts["loss"] = *result.loss;
  if (result.validation_loss) {
    facts.update({{"first_validation_loss", *result.first_validation_loss},
                  {"validation_loss", *result.validation_loss}});
    text += fmt::format("; the validation loss went from {:.4f} to {:.4f}", *result.first_validation_loss,
                        *result.validation_loss);
  }
  common.json ? print_json(facts) : print_result(text + "\n");
}

}  // namespace treadle::cli
