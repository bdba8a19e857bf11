// The ways to attend within documents: the CPU's kernel, the GPU's, and plain ops for what that one lacks.
#pragma once

#include <optional>

#include <treadle/tensor/tensor.hpp>

namespace treadle::detail {

/// Each is [rows, its heads, head size], with a row's heads side by side.
struct Qkv {
  Tensor q, k, v;
};

struct Documents {
  Tensor starts;  // i32 [documents + 1]
  int longest;
  float scale;
  int window;  // at most `longest`
  std::optional<float> soft_cap;
};

struct Attended {
  Tensor out;       // dense, and shaped like q
  Tensor log_sums;  // if the gradient wants them
};

struct Attender {
  Attended (*attend)(const Qkv& inputs, const Documents& documents);

  /// Fills `grads`.
  void (*differentiate)(const Qkv& inputs, const Documents& documents, const Attended& result,
                        const Tensor& of_out, const Qkv& grads);
};

const Attender& attender_for(const Tensor& like, int head_size, const Documents& documents);

}  // namespace treadle::detail
