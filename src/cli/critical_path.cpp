#include <cli/critical_path.hpp>

#include <fmt/format.h>

namespace treadle::cli {
namespace {

template <class Entry>
Entry& entry_named(std::vector<Entry>& entries, const std::string& name) {
  const auto found = std::ranges::find(entries, name, &Entry::name);
  return found != entries.end() ? *found : entries.emplace_back(Entry{name});
}

std::string name_of(const cpu::Work& work) {
  if (work.kernel.empty()) return "the rest";
  return work.outputs > 0 ? fmt::format("{} {} x {}", work.kernel, work.outputs, work.inputs)
                          : std::string(work.kernel);
}

}  // namespace

void CriticalPath::add(std::span<const cuda::Span> spans) {
  double now = spans.empty() ? 0 : spans.front().start;
  for (const cuda::Span& span : spans) {
    const double adds = span.end - std::max(now, span.start);
    idle_ += span.end - now - adds;
    now = span.end;

    Op& op = entry_named(ops_, name_of(span.work));
    op.adds += adds;
    op.cost.bytes += static_cast<double>(span.work.bytes);
    op.cost.operations += static_cast<double>(span.work.operations);
    Kernel& kernel = entry_named(op.kernels, span.name);
    kernel.calls += 1;
    kernel.adds += adds;
    kernel.lasts += span.end - span.start;
  }
}

std::string CriticalPath::table(const std::string& title, double steps, const StepCost& cost,
                                const std::optional<Ceilings>& ceilings) const {
  auto ops = ops_;
  std::ranges::sort(ops, std::greater(), &Op::adds);
  ops.push_back({"idle", idle_});
  double total = 0;
  for (const Op& op : ops) total += op.adds;

  const auto floor_of = [&](const Cost& least, double count) {
    return ceilings && least.operations > 0 ? fmt::format("{:.1f}", 1e6 * least.seconds(*ceilings) / count)
                                            : "";
  };
  std::string text = fmt::format("\n{:<24} {:>6} {:>8} {:>8} {:>6} {:>8} {:>8}\n", title + ", in us", "time",
                                 "a step", "floor", "calls", "adds", "lasts");
  for (const Op& op : ops) {
    text +=
        fmt::format("{:<24} {:>5.1f}% {:>8.1f} {:>8}", op.name, 100 * op.adds / total, 1e6 * op.adds / steps,
                    op.name == "attention" ? floor_of(cost.attention, 1) : floor_of(op.cost, steps));
    for (const Kernel& kernel : op.kernels) {
      if (&kernel != &op.kernels.front()) text += fmt::format("\n{:49}", "");
      text += fmt::format(" {:>6.3g} {:>8.2f} {:>8.2f}  {}", kernel.calls / steps,
                          1e6 * kernel.adds / kernel.calls, 1e6 * kernel.lasts / kernel.calls, kernel.name);
    }
    text += '\n';
  }
  return text + fmt::format("{:<31} {:>8.1f} {:>8}\n", "all, while traced", 1e6 * total / steps,
                            floor_of(cost.total(), 1));
}

}  // namespace treadle::cli
