#include <treadle/train/metrics.hpp>

#include <cerrno>
#include <system_error>

#include <treadle/core/check.hpp>
#include <treadle/core/files.hpp>
#include <treadle/core/platform.hpp>
#include <treadle/formats/json.hpp>
#include <treadle/train/output_folder.hpp>

namespace treadle::training {

Metrics::Metrics(const std::filesystem::path& folder, int64_t steps_done) : file_(metrics_in(folder)) {
  if (steps_done == 0 && std::filesystem::is_symlink(file_)) std::filesystem::remove(file_);
  if (std::filesystem::is_regular_file(file_))
    std::filesystem::resize_file(file_, steps_done > 0 ? read_earlier(steps_done) : 0);
  out_.open(file_, std::ios::binary | std::ios::app);
}

/// Returns the length of the lines to keep.
uintmax_t Metrics::read_earlier(int64_t steps_done) {
  std::ifstream lines(file_, std::ios::binary);
  uintmax_t length = 0;
  for (std::string line; std::getline(lines, line) && !lines.eof(); length += line.size() + 1) {
    const Json fields = Json::parse(line, nullptr, false);
    const auto number = [&](const char* key) {
      return fields.contains(key) && fields[key].is_number() ? std::optional(fields[key].get<double>())
                                                             : std::nullopt;
    };
    const double step = number("step").value_or(-1);
    if (step < 0 || step > static_cast<double>(steps_done)) break;
    remember({static_cast<int64_t>(step), number("loss"), number("validation_loss")});
  }
  return length;
}

void Metrics::remember(const TrainStep& step) {
  if (step.loss) training_.push_back({static_cast<double>(step.step), *step.loss});
  if (step.validation_loss) validation_.push_back({static_cast<double>(step.step), *step.validation_loss});
}

void Metrics::add(const TrainStep& step) {
  remember(step);
  std::string line = fmt::format(R"({{"step": {})", step.step);
  if (step.loss) {
    line += fmt::format(R"(, "loss": {:.8g}, "learning_rate": {:.8g}, "gradient_norm": {:.8g})", *step.loss,
                        step.learning_rate, step.gradient_norm);
    line += fmt::format(R"(, "tokens_per_second": {:.1f}, "peak_bytes": {})", step.tokens_per_second,
                        step.peak_bytes);
  }
  if (step.validation_loss) line += fmt::format(R"(, "validation_loss": {:.8g})", *step.validation_loss);
  out_ << line << "}\n" << std::flush;
  TREADLE_CHECK(out_.good(), "cannot write {}: {}", file_.string(), std::generic_category().message(errno));
}

void Metrics::save() const {
  platform::sync_to_disk(file_);
  const std::filesystem::path folder = file_.parent_path(), picture = loss_curve_in(scratch_in(folder));
  write_file(picture, draw_loss_curve(training_, validation_));
  std::filesystem::rename(picture, loss_curve_in(folder));
}

void Metrics::report_losses(TrainResult& result) const {
  if (!training_.empty()) result.loss = training_.back().loss;
  if (validation_.empty()) return;
  result.first_validation_loss = validation_.front().loss;
  result.validation_loss = validation_.back().loss;
}

}  // namespace treadle::training
