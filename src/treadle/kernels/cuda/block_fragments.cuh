// The GPU's order for the codes in a quantised panel, which is that of the tensor cores' fragments. The rest
// of the panel is as in math/block_panels.hpp.
//
// In a step of 32 columns, lane 4 g + t has rows 2 g and 2 g + 1, and of each, four pairs of columns: pair j
// is 8 j + 2 t and the next. In each plane a lane's bits lie together, one row after the other. A row has the
// first of each pair and then the seconds, so that a shift and a mask give a pair in the halves of a
// register.
#pragma once

#include <bit>
#include <tuple>

#include <treadle/kernels/cuda/memory.cuh>
#include <treadle/kernels/math/block_panels.hpp>

namespace treadle::cuda {

/// (word & mask) | others, in one instruction even where two of them are constants.
__device__ inline uint32_t mask_into(uint32_t word, uint32_t mask, uint32_t others) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "r"(mask), "r"(others));
  return result;
}

/// a b + c, on pairs of bf16.
__device__ inline uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
#if __CUDA_ARCH__ >= 800
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
#else
  const auto half = [words = uint4{a, b, c, 0}](int i) { return element_of<BFloat16>(words, i); };
  return pack_pair<BFloat16>(half(0) * half(2) + half(4), half(1) * half(3) + half(5));
#endif
}

/// A 1 in each half of a register.
inline constexpr uint32_t kBothHalves = 0x00010001;
inline constexpr uint32_t kBFloat16Ones = 0x3F80 * kBothHalves;

/// A lane's share of a plane.
template <int kBits>
struct alignas(2 * kBits) LaneBits {
  /// Puts a pair into `others`, from bit `shift` of each half.
  __device__ uint32_t pair(int row, int j, uint32_t others, int shift = 0) const {
    uint32_t halves;
    if constexpr (kBits == 8) halves = __byte_perm(words[2 * row], words[2 * row + 1], 0x400 + 0x101 * j);
    if constexpr (kBits == 4) halves = words[row];
    if constexpr (kBits == 2) halves = __byte_perm(words[0], 0, 0x4140 + 0x202 * row);
    if constexpr (kBits == 1) halves = (words[0] >> 8 * row & 0xFF) * 0x1001;
    const int down = kBits * j % (kBits == 8 ? 8 : 16) - shift;
    return mask_into(down >= 0 ? halves >> down : halves << -down, ((1U << kBits) - 1) * kBothHalves << shift,
                     others);
  }

  std::conditional_t<kBits == 1, uint16_t, uint32_t> words[(kBits + 1) / 2];
};

/// A lane's levels in one step of format F.
template <class F>
class LaneLevels {
  static constexpr int kLow = F::kCoding.low_bits, kHigh = F::kCoding.high_bits;
  static constexpr int kBits = F::kCoding.level_bits();
  static constexpr uint32_t k128 = 0x4300 * kBothHalves, kMinus128 = 0xC300 * kBothHalves;

 public:
  __device__ LaneLevels(const uint8_t* block, int step, int lane) {
    constexpr blocks::PanelLayout kLayout = blocks::PanelLayout::of<F>();
    const uint8_t* planes = block + kLayout.codes_byte + step * blocks::step_bytes(kLayout.coding);
    const LaneBits<kLow> low = reinterpret_cast<const LaneBits<kLow>*>(planes)[lane];
    if constexpr (kLayout.coding.uses_levels) {
      low_ = {look_up(low.words[0]), look_up(low.words[0] >> 16), look_up(low.words[1]),
              look_up(low.words[1] >> 16)};
    } else {
      low_ = low;
    }
    if constexpr (kHigh > 0)
      high_ = reinterpret_cast<const LaneBits<kHigh>*>(planes + blocks::plane_bytes(kLow))[lane];
  }

  /// An A fragment, for half of the step: the levels less the format's zero, exactly.
  __device__ uint4 centered(int half) const {
    return fragment(half, [&](int row, int j) { return centered_pair(row, j); });
  }

  /// The same plus kRaise, which takes fewer instructions.
  static constexpr float kRaise = kBits < 8 ? 128 + F::kZero : 0;
  __device__ uint4 raised(int half) const {
    return fragment(half,
                    [&](int row, int j) { return kBits < 8 ? pair(row, j, k128) : centered_pair(row, j); });
  }

  __device__ float2 weight_pair(int row, int j, blocks::Scaling scaling) const {
    const uint32_t levels = centered_pair(row, j);
    return {fmaf(__uint_as_float(levels << 16), scaling.scale, scaling.offset),
            fmaf(__uint_as_float(levels & 0xFFFF0000), scaling.scale, scaling.offset)};
  }

 private:
  template <class Pair>
  __device__ static uint4 fragment(int half, Pair of) {
    return {of(0, 2 * half), of(1, 2 * half), of(0, 2 * half + 1), of(1, 2 * half + 1)};
  }

  /// Up to seven bits, set into the fraction of 128, add to it. An eighth chooses between taking away 128 and
  /// 256.
  __device__ uint32_t centered_pair(int row, int j) const {
    if constexpr (kBits < 8) {
      return multiply_add_pairs(pair(row, j, k128), kBFloat16Ones, kMinus128 + F::kZero * kBothHalves);
    } else {
      static_assert(F::kZero == 128);
      const uint32_t levels = pair(row, j, 0);
      return multiply_add_pairs(mask_into(levels, 0x7F * kBothHalves, k128), kBFloat16Ones,
                                mask_into(~levels, 0x80 * kBothHalves, kMinus128));
    }
  }

  __device__ uint32_t pair(int row, int j, uint32_t others) const {
    if constexpr (kHigh > 0) others = high_.pair(row, j, others, kLow);
    return low_.pair(row, j, others);
  }

  /// The levels of the lowest four codes, a byte each.
  __device__ static uint32_t look_up(uint32_t codes) {
    const auto among = [&](uint64_t eight) { return __byte_perm(eight, eight >> 32, codes & 0x7777); };
    return __byte_perm(among(blocks::kLowLevels), among(blocks::kHighLevels), 0x3210 | (codes & 0x8888) >> 1);
  }

  LaneBits<kBits - kHigh> low_;
  LaneBits<kHigh == 0 ? 1 : kHigh> high_;
};

/// blocks::scaling_of for both rows of a lane, in half the loads.
template <class F>
struct LaneScalings {
  __device__ LaneScalings(const uint8_t* block, int group, int lane) {
    constexpr blocks::PanelLayout kLayout = blocks::PanelLayout::of<F>();
    const auto numbers = [&](int byte, int group_byte) {
      const uint4 halves = {reinterpret_cast<const uint32_t*>(block + byte)[lane / 4], 0, 0, 0};
      const float2 shared = {element_of<Float16>(halves, 0), element_of<Float16>(halves, 1)};
      if (!F::kHasGroups) return shared;
      const char2 own =
          reinterpret_cast<const char2*>(block + group_byte + group * blocks::kPanelRows)[lane / 4];
      return float2{shared.x * own.x, shared.y * own.y};
    };
    const float2 scales = numbers(0, kLayout.group_scales_byte);
    const float2 offsets =
        F::kHasOffsets ? numbers(kLayout.offsets_byte, kLayout.group_offsets_byte) : float2{-0.0F, -0.0F};
    rows[0] = {scales.x, offsets.x}, rows[1] = {scales.y, offsets.y};
  }

  blocks::Scaling rows[2];
};

/// One row's weights in a step of a panel's block.
template <class F>
__device__ inline void unpack_step(const uint8_t* block, int row, int step,
                                   float (&weights)[blocks::kStepColumns]) {
  constexpr int kGroupWeights = F::kCoding.group_weights;
#pragma unroll
  for (int i = 0; i < blocks::kStepColumns; i += 2) {
    const int lane = row / 2 * 4 + i / 2 % 4;
    const LaneLevels<F> levels(block, step, lane);
    const LaneScalings<F> scalings(block, (step * blocks::kStepColumns + i) / kGroupWeights, lane);
    const float2 pair = row % 2 == 0 ? levels.weight_pair(0, i / 8, scalings.rows[0])
                                     : levels.weight_pair(1, i / 8, scalings.rows[1]);
    weights[i] = pair.x, weights[i + 1] = pair.y;
  }
}

/// Rearranges one of GGUF's blocks into a row of a panel's block.
template <class F>
__device__ inline void pack_for_fragments(const uint8_t* source, uint8_t* block, int row) {
  constexpr blocks::PanelLayout kLayout = blocks::PanelLayout::of<F>();
  constexpr int kLow = kLayout.coding.low_bits, kHigh = kLayout.coding.high_bits;
  blocks::pack_numbers<F>(source, block, row);
  for (int step = 0; step < kLayout.block_steps; ++step) {
    uint8_t* planes = block + kLayout.codes_byte + step * blocks::step_bytes(kLayout.coding);
#pragma unroll
    for (int t = 0; t < 4; ++t) {
      const auto put = [&]<int kBits>(uint8_t* plane, int shift) {
        using Word = std::tuple_element_t<std::countr_zero(unsigned{kBits}),
                                          std::tuple<uint8_t, uint16_t, uint32_t, uint64_t>>;
        Word bits = 0;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int column = step * blocks::kStepColumns + i % 4 * 8 + 2 * t + i / 4;
          const uint32_t code = blocks::read(source, F::code(column));
          bits |= static_cast<Word>(code >> shift & ((1U << kBits) - 1)) << i * kBits;
        }
        reinterpret_cast<Word*>(plane)[(row / 2 * 4 + t) * 2 + row % 2] = bits;
      };
      put.template operator()<kLow>(planes, 0);
      if constexpr (kHigh > 0) put.template operator()<kHigh>(planes + blocks::plane_bytes(kLow), kLow);
    }
  }
}

}  // namespace treadle::cuda
