#pragma once

#include <optional>
#include <span>
#include <string>

#include <cli/step_cost.hpp>
#include <treadle/kernels/cuda_backend/timeline.hpp>

namespace treadle::cli {

/// Sums a GPU's timeline by op and kernel. Kernels overlap, so each is charged what it adds: the time from
/// the end of the one before it to its own end.
class CriticalPath {
 public:
  /// Spans in the order that they ended.
  void add(std::span<const cuda::Span> spans);

  /// For one of `steps`, each of which costs `cost`. Without ceilings, it has no floors.
  std::string table(const std::string& title, double steps, const StepCost& cost,
                    const std::optional<Ceilings>& ceilings) const;

 private:
  struct Kernel {
    std::string name;
    double calls = 0;
    double adds = 0;   // in seconds
    double lasts = 0;  // from its start, which includes any wait for its inputs
  };
  struct Op {
    std::string name;
    double adds = 0;
    Cost cost;
    std::vector<Kernel> kernels;
  };

  std::vector<Op> ops_;
  double idle_ = 0;
};

}  // namespace treadle::cli
