// A checkpoint: one safetensors file with all that the next step depends on.
#pragma once

#include <treadle/formats/safetensors.hpp>
#include <treadle/optim/flat_adamw.hpp>

namespace treadle::training {

/// The shuffle is all that is random once a run has begun, and the seed and the position determine it.
struct RunState {
  std::string settings;  // as JSON
  std::string model;     // fingerprints
  std::string data;
  int64_t steps = 0;
  int64_t position = 0;                      // rows learned from, over all ranks and epochs
  std::optional<std::string> chat_template;  // given in place of the model's own
};

class SavedRun {
 public:
  static void write(const std::filesystem::path& file, const RunState& state,
                    const optim::FlatParameters& parameters, const optim::FlatAdamW::State& moments);

  explicit SavedRun(const std::filesystem::path& file);

  const RunState& state() const { return state_; }

  /// Refuses a fingerprint that differs from the saved one. `what` names it.
  void check_same(std::string_view what, const std::string& saved, const std::string& given) const;

  void restore(const optim::FlatParameters& parameters, optim::FlatAdamW::State& moments) const;

 private:
  Safetensors file_;
  RunState state_;
};

}  // namespace treadle::training
