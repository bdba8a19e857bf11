// The int8 micro-kernel, and the rounding of its inputs.
//
// A group's dot product is exact, and groups are added up in order, so no tile shape changes a bit.
#include <treadle/kernels/cpu/targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/kernels/cpu/block_product.cpp"
#include <hwy/foreach_target.h>

#include <cfloat>
#include <cmath>
#include <utility>

#include <treadle/kernels/cpu/block_steps-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// A tile's integer and float sums take up to 24 of AVX-512's 32 registers. With AVX2 the floats wait in
// memory.
constexpr int kPackedRows = kPanelVectors <= 2 ? 4 : 1;
constexpr int kExpandedRows = kPanelVectors == 1 ? 6 : 4;

/// Fewer rows leave registers for more panels, side by side.
constexpr int packed_panels(int rows) {
  return kPanelVectors <= 2 ? std::min(kStreams, 8 / kPanelVectors / rows) : 1;
}

HWY_INLINE Bytes splat_quad(const void* bytes, int quad) {
  const auto word = blocks::read_at<int32_t>(static_cast<const uint8_t*>(bytes) + ptrdiff_t{4} * quad);
  return hn::BitCast(kBytes, hn::Set(kInts, word));
}

/// The dot product of one row of inputs with a row of weights in each lane.
template <Coding kCoding>
struct Dot {
  using Inputs = std::conditional_t<moves_signs(kCoding), SignlessStep, InputStep>;

  /// Quads whose pairs fit 16 bits.
  static constexpr int kRunQuads =
      std::min(kCoding.group_weights / 4, std::max(128 >> kCoding.level_bits(), 1));

  HWY_INLINE void add(int quad, Bytes weights, const Inputs& inputs) {
    Bytes unsigned_side = weights;
    Bytes other_side = splat_quad(inputs.levels, quad);
    if constexpr (moves_signs(kCoding))
      unsigned_side = std::exchange(other_side, hn::Xor(weights, splat_quad(inputs.flips, quad)));
    const SignedBytes signed_side = hn::BitCast(kSignedBytes, other_side);
    if constexpr (!kAddsPairs) {
      total = hn::SumOfMulQuadAccumulate(kInts, unsigned_side, signed_side, total);
    } else {
      const Shorts pairs = hn::SatWidenMulPairwiseAdd(kShorts, unsigned_side, signed_side);
      run = quad % kRunQuads == 0 ? pairs : pinned(hn::Add(run, pairs));
      if ((quad + 1) % kRunQuads == 0) total = pinned(hn::Add(total, widen_pairs(run)));
    }
  }

  /// A scale has so few bits that its product with the anchor is exact, and the fused sum rounds only once.
  HWY_INLINE Vector times(Vector scales) const {
    const Vector anchored = hn::BitCast(kFloats, total);
    if constexpr (!HWY_NATIVE_FMA) return hn::Mul(hn::Sub(anchored, splat(kAnchor)), scales);
    return hn::MulAdd(anchored, scales, hn::Mul(scales, splat(-kAnchor)));
  }

  Ints total;
  Shorts run;
};

/// Adds `steps` steps of weights times the inputs from `first_step` on to a tile of the sums.
template <int kRows, class Steps>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const BlockProduct& product, const Steps& first, int64_t row,
                                            int64_t panel, int64_t first_step, int64_t steps) {
  constexpr int kVectors = Steps::kVectors;
  constexpr int kGroupQuads = Steps::kCoding.group_weights / 4;
  const int64_t input_stride = product.input_stride;
  const auto* inputs = static_cast<const typename Dot<Steps::kCoding>::Inputs*>(product.inputs) +
                       product.first_input + row * input_stride + first_step;
  float* out = product.sums + row * product.sum_stride + panel * kPanelRows;

  Vector sums[kRows][kVectors];
  for_each<kRows, kVectors>([&](int r, int v)
                                HWY_ATTR { sums[r][v] = load(out + r * product.sum_stride + v * kLanes); });
  for (Steps step = first; steps > 0; --steps, ++inputs, step.advance()) {
    for_each<1, kStepQuads / kGroupQuads>([&](int, int half) HWY_ATTR {
      Dot<Steps::kCoding> dots[kRows][kVectors];
      for_each<kRows, kVectors>([&](int r, int v) HWY_ATTR {
        dots[r][v].total = hn::Set(kInts, inputs[r * input_stride].starts[half]);
      });
      for_each<1, kGroupQuads>([&](int, int in_group) HWY_ATTR {
        const int quad = half * kGroupQuads + in_group;
        for_each<kRows, kVectors>([&](int r, int v) HWY_ATTR {
          dots[r][v].add(quad, step.weights(v, quad), inputs[r * input_stride]);
        });
      });

      for_each<1, kVectors>([&](int, int v) HWY_ATTR {
        const Vector scales = step.scales(v, half);
        for (int r = 0; r < kRows; ++r)
          sums[r][v] =
              hn::MulAdd(dots[r][v].times(scales), splat(inputs[r * input_stride].scale), sums[r][v]);
      });
      if (!step.has_offsets()) return;
      for_each<1, kVectors>([&](int, int v) HWY_ATTR {
        const Vector offsets = step.offsets(v, half);
        for (int r = 0; r < kRows; ++r)
          sums[r][v] = hn::MulAdd(offsets, splat(inputs[r * input_stride].sums[half]), sums[r][v]);
      });
    });
  }
  for_each<kRows, kVectors>([&](int r, int v)
                                HWY_ATTR { store(sums[r][v], out + r * product.sum_stride + v * kLanes); });
}

/// Covers the rows from `row` on with the largest tiles that fit, then smaller ones.
template <Coding kCoding, int kRows = kPackedRows>
HWY_INLINE void multiply_packed(const BlockProduct& product, int64_t row, int64_t rows, int64_t panels,
                                Pass pass) {
  constexpr int kPanels = packed_panels(kRows);
  for (; row + kRows <= rows; row += kRows, ++pass.index) {
    int64_t panel = 0;
    for (; panel + kPanels <= panels; panel += kPanels)
      multiply_tile<kRows>(product, PackedSteps<kCoding, kPanels>(product, panel, pass), row, panel, 0,
                           product.steps);
    for (; panel < panels; ++panel)
      multiply_tile<kRows>(product, PackedSteps<kCoding>(product, panel, pass), row, panel, 0, product.steps);
  }
  if constexpr (kRows > 1) multiply_packed<kCoding, kRows / 2>(product, row, rows, panels, pass);
}

/// Expands as many steps at a time as L1 holds, and runs whole tiles of rows over them.
template <Coding kCoding, int kPanels>
HWY_NOINLINE HWY_FLATTEN void multiply_expanded(const BlockProduct& product, int64_t rows, int64_t panel) {
  using Expanded = ExpandedSteps<expanded(kCoding)>;
  typename Expanded::Step buffer[(24 << 10) / sizeof(typename Expanded::Step)];
  PackedSteps<kCoding> packed[] = {{product, panel}, {product, panel + kPanels - 1}};
  const int64_t step_bytes = product.layout.block_bytes / product.layout.block_steps;
  const int64_t most = ceil_div(product.steps, ceil_div(product.steps, std::size(buffer)));
  for (int64_t done = 0; done < product.steps; done += most) {
    const int64_t steps = std::min(most, product.steps - done);
    for (int p = 0; p < kPanels; ++p) {
      for (int64_t i = 0; i < steps; ++i, packed[p].advance()) buffer[i].expand(packed[p], p);
    }
    // Each tile fetches a share of the same steps of the next panels.
    const int64_t share = round_up(ceil_div(steps * step_bytes, rows / kExpandedRows), 64);
    const uint8_t* ahead = product.panels + (panel + kPanels) * product.panel_stride + done * step_bytes;
    for (int64_t row = 0; row < rows; row += kExpandedRows, ahead += share) {
      for (int p = 0; p < kPanels; ++p) fetch_ahead(ahead + p * product.panel_stride, share);
      multiply_tile<kExpandedRows>(product, Expanded{buffer, product.layout.has_offsets}, row, panel, done,
                                   steps);
    }
  }
}

template <Coding kCoding>
HWY_NOINLINE void multiply_coded(const BlockProduct& product, int64_t rows, int64_t panels) {
  int64_t done = 0;
  if constexpr (kPanelVectors <= 2) {
    constexpr int kPanels = kPanelVectors == 1 ? 2 : 1;
    if (rows > kFewRows && panels % kPanels == 0) done = rows - rows % kExpandedRows;
    for (int64_t panel = 0; done > 0 && panel < panels; panel += kPanels)
      multiply_expanded<kCoding, kPanels>(product, done, panel);
  }
  const auto left = static_cast<unsigned>(rows - done);
  multiply_packed<kCoding>(product, done, rows, panels,
                           {0, static_cast<int>(left / kPackedRows) + std::popcount(left % kPackedRows)});
}

void multiply(const BlockProduct& product, int64_t rows, int64_t panels) {
  blocks::visit_format(product.layout.format, [&]<class F>(F) HWY_ATTR {
    static_assert(!moves_signs(F::kCoding) || (F::kZero == 128 && !F::kHasOffsets),
                  "a SignlessStep assumes both");
    multiply_coded<F::kCoding>(product, rows, panels);
  });
}

/// The largest magnitude in a step, or NaN. As integers, magnitudes keep their order, and NaN comes last.
HWY_INLINE float largest_of(const float* inputs) {
  Ints largest = hn::Zero(kInts);
  for (int i = 0; i < kStepColumns; i += kLanes)
    largest = hn::Max(largest, hn::BitCast(kInts, hn::Abs(load(inputs + i))));
  return std::bit_cast<float>(hn::ReduceMax(kInts, largest));
}

template <class Step>
HWY_INLINE void round_step(const float* inputs, float scale, bool in_halves, int zero, Step& step) {
  constexpr bool kSignless = std::is_same_v<Step, SignlessStep>;
  // An input that is not finite must not pass for a number.
  const bool is_finite = scale <= FLT_MAX;
  const Vector inverse = splat(scale >= FLT_MIN ? 1 / scale : 0);
  const hn::Rebind<int8_t, decltype(kShorts)> narrow;
  Ints halves[2] = {hn::Zero(kInts), hn::Zero(kInts)};
  for (int i = 0; i < kStepColumns; i += 2 * kLanes) {
    Ints levels[2];
    for (int j = 0; j < 2; ++j) {
      levels[j] = hn::NearestInt(hn::Mul(load(inputs + i + j * kLanes), inverse));
      Ints& half = halves[2 * (i + j * kLanes) / kStepColumns];
      half = hn::Add(half, kSignless ? hn::Min(levels[j], hn::Zero(kInts)) : levels[j]);
    }
    const auto bytes = hn::DemoteTo(narrow, hn::OrderedDemote2To(kShorts, levels[0], levels[1]));
    hn::StoreU(kSignless ? hn::Abs(bytes) : bytes, narrow, step.levels + i);
    if constexpr (kSignless)
      hn::StoreU(hn::Xor(hn::BroadcastSignBit(bytes), hn::Set(narrow, -128)), narrow, step.flips + i);
  }
  step.scale = is_finite ? scale : NAN;
  if (!in_halves) halves[0] = hn::Add(halves[0], halves[1]);
  for (int half = 0; half < (in_halves ? 2 : 1); ++half) {
    const int32_t sum = is_finite ? hn::ReduceSum(kInts, halves[half]) : 0;
    // A flipped weight is one less than a negated one, so each negative input's product falls short by it.
    step.starts[half] = kAnchorBits - (kSignless ? 1 : zero) * sum;
    if constexpr (!kSignless) step.sums[half] = scale * static_cast<float>(sum);
  }
}

/// Finds a run of scales first, so that no step waits for its own.
template <class Step>
void round_into(const float* inputs, int64_t steps, const blocks::PanelLayout& layout, Step* rounded) {
  constexpr int64_t kRun = 32;
  const bool in_halves = layout.coding.group_weights < kStepColumns;
  for (; steps > 0; steps -= kRun, inputs += kRun * kStepColumns, rounded += kRun) {
    float scales[kRun];
    const int64_t count = std::min(steps, kRun);
    for (int64_t i = 0; i < count; ++i) scales[i] = largest_of(inputs + i * kStepColumns) / 127;
    for (int64_t i = 0; i < count; ++i)
      round_step(inputs + i * kStepColumns, scales[i], in_halves, layout.zero, rounded[i]);
  }
}

void round_steps(const float* inputs, int64_t steps, const blocks::PanelLayout& layout, void* rounded,
                 int64_t first) {
  if (moves_signs(layout.coding))
    return round_into(inputs, steps, layout, static_cast<SignlessStep*>(rounded) + first);
  round_into(inputs, steps, layout, static_cast<InputStep*>(rounded) + first);
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(round_steps);
void round_inputs(const float* inputs, int64_t steps, const blocks::PanelLayout& layout, void* rounded,
                  int64_t first) {
  HWY_DYNAMIC_DISPATCH(round_steps)(inputs, steps, layout, rounded, first);
}

HWY_EXPORT(multiply);
void multiply_blocks(const BlockProduct& product, int64_t rows, int64_t panels) {
  HWY_DYNAMIC_DISPATCH(multiply)(product, rows, panels);
}

}  // namespace treadle::cpu
#endif
