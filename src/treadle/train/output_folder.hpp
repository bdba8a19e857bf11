// The folder that a run writes to. Whenever the process dies, its checkpoint is whole, and it holds either a
// whole model or none that loads.
#pragma once

#include <span>

#include <treadle/train/train.hpp>

namespace treadle::training {

inline std::filesystem::path checkpoint_in(const std::filesystem::path& folder) {
  return folder / "checkpoint" / "state.safetensors";
}

inline std::filesystem::path metrics_in(const std::filesystem::path& folder) {
  return folder / "metrics.jsonl";
}
inline std::filesystem::path loss_curve_in(const std::filesystem::path& folder) {
  return folder / "loss.svg";
}

/// For files that do not outlast the process. It is emptied when a run starts and ends.
inline std::filesystem::path scratch_in(const std::filesystem::path& folder) {
  return folder / "checkpoint" / "scratch";
}

class OutputFolder {
 public:
  using Write = std::function<void(const std::filesystem::path&)>;

  /// Refuses a folder that another run is using, that is one of `sources`, or that holds anything which the
  /// run would replace, unless the options say to replace or resume it.
  OutputFolder(const TrainOptions& options, bool is_for_adapter,
               std::span<const std::filesystem::path> sources);
  ~OutputFolder();
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;

  /// `write` is given the name of a file.
  void replace_checkpoint(const Write& write) const;
  void remove_checkpoint() const;

  /// `write` is given an empty folder.
  void replace_model(const Write& write) const;

 private:
  std::filesystem::path path_;
  bool is_new_;
  std::shared_ptr<const void> lock_;
};

}  // namespace treadle::training
