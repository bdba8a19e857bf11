#include <cli/phase.hpp>

#include <algorithm>

#include <cli/stopwatch.hpp>
#include <treadle/core/check.hpp>

namespace treadle::cli {

double Phase::time(const std::function<void()>& work) {
  const cpu::Profile::Recording recording(is_profiled ? &profile : nullptr);
  const double taken = seconds_of(work);
  seconds += taken;
  return taken;
}

std::string Phase::table(const char* title) const {
  auto entries = profile.entries;
  std::ranges::sort(entries, std::greater(), &cpu::Profile::Entry::seconds);
  double rest = seconds;
  for (const auto& entry : entries) rest -= entry.seconds;
  entries.push_back({{"the rest"}, rest});

  std::string text = fmt::format("\n{:<24} {:>6} {:>7} {:>7}\n", title, "time", "Gop/s", "GB/s");
  for (const auto& [work, taken] : entries) {
    const std::string shape = work.outputs > 0 ? fmt::format(" {} x {}", work.outputs, work.inputs) : "";
    text += fmt::format("{:<24} {:>5.1f}%", std::string(work.kernel) + shape, 100 * taken / seconds);
    if (work.operations > 0) {
      text += fmt::format(" {:>7.0f} {:>7.1f}", static_cast<double>(work.operations) / taken / 1e9,
                          static_cast<double>(work.bytes) / taken / 1e9);
    }
    text += '\n';
  }
  return text;
}

}  // namespace treadle::cli
