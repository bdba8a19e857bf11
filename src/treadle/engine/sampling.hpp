// How a request chooses its tokens.
#pragma once

#include <cstdint>
#include <map>

#include <treadle/kernels/penalty_args.hpp>

namespace treadle {

/// Applied in the order penalties, bias, temperature, top-k, top-p, min-p. Every filter keeps the best token.
struct Sampling {
  /// The sampler tells logits apart to within the temperature over 2^26, so it cannot be boundless.
  static constexpr float kMaxTemperature = 100;

  float temperature = 1;         // 0 is greedy
  int32_t top_k = 0;             // keeps this many tokens; 0 keeps all
  float top_p = 1;               // keeps the fewest tokens whose probabilities reach this
  float min_p = 0;               // keeps tokens at least this likely, relative to the best
  float repetition_penalty = 1;  // divides positive and multiplies negative logits of tokens seen so far
  float presence_penalty = 0;    // subtracted once from each token generated so far
  float frequency_penalty = 0;   // subtracted for each time that a token was generated
  uint64_t seed = 0;
  std::map<int32_t, float> logit_bias;  // added to these tokens' logits

  /// Throws an OptionError that names the first setting out of range.
  void validate() const;

  kernels::Penalties penalties() const { return {repetition_penalty, presence_penalty, frequency_penalty}; }
};

}  // namespace treadle
