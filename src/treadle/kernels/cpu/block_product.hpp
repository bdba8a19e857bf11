// Multiplying by a quantised matrix, in int8. The inputs are rounded once, with a scale for each 32 of them.
#pragma once

#include <treadle/kernels/args.hpp>
#include <treadle/kernels/math/block_panels.hpp>

namespace treadle::cpu {

/// 32 neighbouring inputs of a row. The arrays have an entry for each group of weights that they meet.
struct InputStep {
  int8_t levels[blocks::kStepColumns];
  float scale;
  int32_t starts[2];  // of a dot product: its anchor, less what the weights' zero will add
  float sums[2];      // of the rounded inputs, which the weights' offset multiplies
};

/// Where weights that fill a byte would overflow a pair of products, the levels are magnitudes, and give
/// their signs to the weights.
struct SignlessStep : InputStep {
  int8_t flips[blocks::kStepColumns];  // what to XOR a weight's level with
};

/// With up to this many rows, the time goes on reading weights as much as on multiplying. Panels are then
/// read side by side, and memory serves them fastest if they lie far apart.
inline constexpr int kFewRows = 16;
inline constexpr int kStreams = 4;

/// sums[row][16 panel + lane] += the dot product of a row of inputs with that row of the panel.
struct BlockProduct {
  const blocks::PanelLayout& layout;
  const void* inputs;   // from round_inputs
  int64_t first_input;  // in steps, like the stride
  int64_t input_stride;
  const uint8_t* panels;
  int64_t panel_stride;
  int64_t steps;
  float* sums;
  int64_t sum_stride;
};

/// Writes the steps of `rounded` from `first` on. Each takes at most the room of a SignlessStep.
void round_inputs(const float* inputs, int64_t steps, const blocks::PanelLayout& layout, void* rounded,
                  int64_t first);
void multiply_blocks(const BlockProduct& product, int64_t rows, int64_t panels);

}  // namespace treadle::cpu
