// A warp's sums for 16 outputs of up to kRows rows. On tensor cores the weights are A, with a lane's two rows
// as the upper and the lower, and x is B.
#pragma once

#include <treadle/kernels/cuda/linear/skinny_inputs.cuh>

namespace treadle::cuda::skinny {

__device__ inline uint4 ones() { return {kBFloat16Ones, kBFloat16Ones, kBFloat16Ones, kBFloat16Ones}; }

template <class T, int kRows>
struct WarpSums {
  static constexpr int kOctets = kRows / 8;
  static constexpr int kChains = kRows == 8    ? 4
                                 : kRows == 16 ? 2
                                               : 1;  // of products that need not wait for each other

  /// Lanes load columns in a different order than mma numbers them, but in the same order for both operands.
  template <class Stored>
  __device__ void add(PlainChunk<Stored>& chunk, const auto& inputs, int byte) {
#pragma unroll
    for (int step = 0; step < PlainChunk<Stored>::kSteps; ++step) {
      const uint4 upper = chunk.read(0, step), lower = chunk.read(1, step);
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const uint4 x = inputs.read_if_wanted(8 * octet + fragment_row(), byte + step * kStepBytes);
        multiply_accumulate<T>(sums[2 * step % kChains][octet], {upper.x, lower.x, upper.y, lower.y}, x.x,
                               x.y);
        multiply_accumulate<T>(sums[(2 * step + 1) % kChains][octet], {upper.z, lower.z, upper.w, lower.w},
                               x.z, x.w);
      }
    }
  }

  /// The tensor cores get only the levels. Scaling a group's sums is cheaper than scaling its weights, and
  /// exact.
  template <class F>
  __device__ void add(BlockChunk<F>& chunk, const auto& inputs, int byte) {
    constexpr int kGroups = BlockChunk<F>::kStepGroups;
#pragma unroll
    for (int step = 0; step < BlockChunk<F>::kSteps; ++step) {
      const LaneLevels<F> levels = chunk.levels(step);
      const uint4 halves[] = {levels.centered(0), levels.centered(1)};
      const LaneScalings<F> scalings[] = {chunk.scalings(step, 0), chunk.scalings(step, kGroups - 1)};
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        const uint4 x = inputs.read(8 * octet + fragment_row(), byte + step * kStepBytes);
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          float products[4] = {}, totals[4] = {};  // of x
#pragma unroll
          for (int half = group; half < 2 / kGroups + group; ++half) {
            const uint32_t first = half == 0 ? x.x : x.z, second = half == 0 ? x.y : x.w;
            multiply_accumulate<T>(products, halves[half], first, second);
            if (F::kHasOffsets) multiply_accumulate<T>(totals, ones(), first, second);
          }
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const auto [scale, offset] = scalings[group].rows[i / 2];
            float& sum = sums[0][octet][i];
            sum = fmaf(scale, products[i], F::kHasOffsets ? fmaf(offset, totals[i], sum) : sum);
          }
        }
      }
    }
  }

  /// To [rows, 8] pairs of outputs.
  __device__ void store(float2* to, int rows) const {
#pragma unroll
    for (int i = 0; i < 2 * kOctets; ++i) {
      float2 pair = {sums[0][i / 2][i % 2], sums[0][i / 2][i % 2 + 2]};
#pragma unroll
      for (int chain = 1; chain < kChains; ++chain)
        pair.x += sums[chain][i / 2][i % 2], pair.y += sums[chain][i / 2][i % 2 + 2];
      if (const int row = i / 2 * 8 + fragment_column() + i % 2; row < rows)
        to[row * 8 + fragment_row()] = pair;
    }
  }

  float sums[kChains][kOctets][4] = {};
};

/// One row of x leaves B's other seven columns free. So each step of a chunk gets a column of its own, with
/// zeros in the others, and the sums are scaled once for the chunk.
template <>
struct WarpSums<BFloat16, 1> {
  template <class F>
  __device__ void add(BlockChunk<F>& chunk, const StagedInputs& inputs, int byte) {
    const uint4 x = inputs.read(0, byte + fragment_row() * kStepBytes);
    float products[2][4] = {}, totals[2][4] = {};  // for each half of the steps' columns
    multiply_accumulate<BFloat16>(totals[0], ones(), x.x, x.y);
    multiply_accumulate<BFloat16>(totals[1], ones(), x.z, x.w);
#pragma unroll
    for (int step = 0; step < BlockChunk<F>::kSteps; ++step) {
      const LaneLevels<F> levels = chunk.levels(step);
      const uint32_t is_mine = fragment_row() == step;
      const auto own = [&](uint32_t pair) {
        asm("mul.lo.u32 %0, %0, %1;" : "+r"(pair) : "r"(is_mine));
        return pair;
      };
      multiply_accumulate<BFloat16>(products[0], levels.raised(0), own(x.x), own(x.y));
      multiply_accumulate<BFloat16>(products[1], levels.raised(1), own(x.z), own(x.w));
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int step = i % 2, row = i / 2 % 2, half = i / 4;
      const auto [scale, offset] =
          chunk.scalings(fragment_column() + step, half * (BlockChunk<F>::kStepGroups - 1)).rows[row];
      const float total = totals[half][step];
      sums[row] = fmaf(scale, fmaf(-LaneLevels<F>::kRaise, total, products[half][i % 4]), sums[row]);
      if (F::kHasOffsets) sums[row] = fmaf(offset, total, sums[row]);
    }
  }

  __device__ void store(float2* to, int) const {
    const float2 pair = {reduce_lanes<4>(sums[0], Sum()), reduce_lanes<4>(sums[1], Sum())};
    if (fragment_column() == 0) to[fragment_row()] = pair;
  }

  float sums[2] = {};
};

/// The same in plain f32 arithmetic.
template <int kRows>
struct WarpSums<float, kRows> {
  __device__ void add(PlainChunk<float>& chunk, const auto& inputs, int byte) {
#pragma unroll
    for (int step = 0; step < PlainChunk<float>::kSteps; ++step) {
      const uint4 upper = chunk.read(0, step), lower = chunk.read(1, step);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const uint4 x = inputs.read(row, byte + step * kStepBytes);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          sums[row].x += element_of<float>(upper, i) * element_of<float>(x, i);
          sums[row].y += element_of<float>(lower, i) * element_of<float>(x, i);
        }
      }
    }
  }

  __device__ void store(float2* to, int rows) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float2 pair = {reduce_lanes<4>(sums[row].x, Sum()), reduce_lanes<4>(sums[row].y, Sum())};
      if (row < rows && fragment_column() == 0) to[row * 8 + fragment_row()] = pair;
    }
  }

  float2 sums[kRows] = {};
};

}  // namespace treadle::cuda::skinny
