// When each of the GPU's kernels ran, and for which op. It costs nothing while no Timeline exists.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <treadle/kernels/cpu/profile.hpp>

namespace treadle::cuda {

/// Names the op behind the kernels that this thread launches while it exists.
class Label {
 public:
  explicit Label(const cpu::Work& work) : work_(work), outer_(std::exchange(current_, this)) {}
  ~Label() { current_ = outer_; }
  Label(const Label&) = delete;
  Label& operator=(const Label&) = delete;

  /// For a kernel that is being launched. Only an op's first kernel gets its operations and bytes.
  static cpu::Work take() {
    if (current_ == nullptr) return {};
    cpu::Work& work = current_->work_;
    return std::exchange(work, {work.kernel, work.outputs, work.inputs});
  }

 private:
  static inline thread_local Label* current_ = nullptr;
  cpu::Work work_;
  Label* outer_;
};

/// One kernel or copy.
struct Span {
  cpu::Work work;    // with no name if it had no Label
  std::string name;  // of a kernel, with its grid, its registers and its shared memory
  double start;      // in seconds
  double end;
};

/// Traces the GPU through CUPTI, which it loads from the CUDA toolkit. One at a time. Graphs should be
/// recorded after it is made.
class Timeline {
 public:
  Timeline();
  ~Timeline();  // NOLINT(performance-trivially-destructible): only without CUDA
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;

  /// What the GPU runs for `work`, in the order that it ends.
  static std::vector<Span> of(const std::function<void()>& work);
};

}  // namespace treadle::cuda
