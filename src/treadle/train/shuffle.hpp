// A shuffle that needs no memory and no state, so that a position in the data is a single number.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include <treadle/kernels/math/random.hpp>

namespace treadle::training {

/// Element `index` of the permutation of [0, count) that `seed` and `epoch` choose.
inline int64_t shuffled(int64_t index, int64_t count, uint64_t seed, uint64_t epoch) {
  // A Feistel network permutes the numbers of an even bit width. Repeating it until it lands below `count`
  // permutes those, in under four tries on average.
  constexpr uint64_t kRounds = 8;
  const auto half_bits = (std::bit_width(static_cast<uint64_t>(count)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    uint64_t left = value >> half_bits, right = value & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (philox(seed, right, epoch * kRounds + round).words[0] & mask));
    }
    value = left << half_bits | right;
  } while (value >= static_cast<uint64_t>(count));
  return static_cast<int64_t>(value);
}

}  // namespace treadle::training
