// AdamW for parameters that lie end to end, so that a whole step is two passes over them.
#pragma once

#include <treadle/tensor/tensor.hpp>

namespace treadle::optim {

/// One-dimensional contiguous tensors of one size, on one device.
struct FlatParameters {
  Tensor values;               // f32
  Tensor gradients;            // f32; backward passes add to them
  Tensor rounded;              // the bf16 copy of the values that products read; undefined if they read f32
  int64_t first_decaying = 0;  // weight decay applies from this element on

  /// Replaces the values, from any device, and their rounded copy.
  void assign(const Tensor& source) const;
};

struct FlatAdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
  double max_norm = 1;  // of all gradients together, as clip_grad_norm_ has it; 0 for no clipping
};

class FlatAdamW {
 public:
  /// All that a step depends on besides the parameters. To resume, copy into the tensors and set the count.
  struct State {
    Tensor exp_avg;
    Tensor exp_avg_sq;
    int64_t steps = 0;
  };

  explicit FlatAdamW(FlatParameters parameters, const FlatAdamWOptions& options = {});

  /// Clips, updates the values and their rounded copy, and zeroes the gradients. Returns their norm before
  /// clipping, as an f32 scalar on the device, and never waits for the GPU. If that norm is not finite, the
  /// values and the moments stay as they were.
  Tensor step(double learning_rate);

  State& state() { return state_; }

 private:
  FlatParameters parameters_;
  FlatAdamWOptions options_;
  State state_;
};

}  // namespace treadle::optim
