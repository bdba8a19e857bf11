// Penalties, as the host first works them out and as the GPU then keeps them up to date.
#pragma once

#include <treadle/kernels/math/sampling.hpp>

namespace treadle::kernels {

/// A token that has a bias, or is in the text.
struct TokenTally {
  static constexpr int32_t kNotInText = -1;

  int32_t token;
  int32_t times;  // that it was generated: 0 if it is only in the prompt
  float bias;
};

struct Penalties {
  float repetition = 1;
  float presence = 0;
  float frequency = 0;

  TREADLE_INLINE bool has_effect() const { return repetition != 1 || presence != 0 || frequency != 0; }

  TREADLE_INLINE LogitAdjustment adjustment_for(const TokenTally& tally) const {
    const float penalty =
        tally.times > 0 ? std::fma(frequency, static_cast<float>(tally.times), presence) : 0;
    return {tally.token, tally.times == TokenTally::kNotInText ? 1 : repetition, tally.bias - penalty};
  }
};

/// One sequence's. Both arrays have room to grow.
struct PenaltyList {
  Penalties penalties;
  int32_t count = 0;
  TokenTally* tallies = nullptr;
  LogitAdjustment* adjustments = nullptr;  // for each tally
};

/// Counts tokens[i] as generated in lists[i], and gives requests[i] that list's new length. CUDA only.
struct TallyArgs {
  const int32_t* tokens;
  PenaltyList* lists;
  SampleRequest* requests;
  int count;
};

}  // namespace treadle::kernels
