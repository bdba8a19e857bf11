// The biases and penalties of a step's sequences, on the device.
#pragma once

#include <treadle/engine/sequence.hpp>

namespace treadle {

/// The host writes the lists from the tokens that it knows. While steps run ahead of it, the GPU adds each
/// new token to them itself.
class PenaltyLists {
 public:
  PenaltyLists(int32_t vocabulary, Device device) : vocabulary_(vocabulary), device_(device) {}

  /// Returns a list for each entry, as the host last wrote it.
  const std::vector<kernels::PenaltyList>& prepare(const Step& step);

  /// For a step that continues the last one: queues the adding of its `tokens`, which also corrects the
  /// lengths in its sample `requests`.
  void tally(const Tensor& tokens, const Tensor& requests);

 private:
  static constexpr int kRoom = 256;  // tokens that can be added before the lists are written again

  int32_t vocabulary_;
  Device device_;
  std::vector<kernels::PenaltyList> lists_;
  Tensor stored_lists_, tallies_, adjustments_;
  int added_ = 0;
};

}  // namespace treadle
