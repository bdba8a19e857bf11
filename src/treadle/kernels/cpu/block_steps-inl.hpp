// The two ways in which the int8 micro-kernel meets quantised weights, 32 columns at a step: packed, as they
// are stored, or expanded into a buffer that many rows of inputs will share. A vector has a row in each lane.

#if defined(TREADLE_KERNELS_CPU_BLOCK_STEPS_INL) == defined(HWY_TARGET_TOGGLE)  // once for each target
#ifdef TREADLE_KERNELS_CPU_BLOCK_STEPS_INL
#undef TREADLE_KERNELS_CPU_BLOCK_STEPS_INL
#else
#define TREADLE_KERNELS_CPU_BLOCK_STEPS_INL
#endif

#include <treadle/kernels/cpu/block_product.hpp>
#include <treadle/kernels/cpu/integers-inl.hpp>
#include <treadle/kernels/cpu/prefetch.hpp>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {

using blocks::Coding;
using blocks::kPanelRows;
using blocks::kStepColumns;
using blocks::kStepQuads;

inline constexpr int kPanelVectors = kPanelRows / kLanes;

/// Products of whole bytes would overflow 16 bits in pairs, so there the inputs give their signs to the
/// weights.
constexpr bool moves_signs(Coding coding) { return kAddsPairs && coding.level_bits() == 8; }

/// A dot product starts from the bits of this float, and so ends as the bits of the two added together.
inline constexpr float kAnchor = 0x1.8p23F;
inline constexpr int32_t kAnchorBits = std::bit_cast<int32_t>(kAnchor);

template <int kBits>
HWY_INLINE Bytes piece_of(const uint8_t* plane, int quad, int to_bit) {
  const hn::Repartition<uint16_t, decltype(kFloats)> pairs;  // x86 cannot shift bytes
  auto line = hn::BitCast(pairs, hn::LoadU(kBytes, plane + blocks::line_byte(kBits, quad)));
  const int shift = blocks::line_shift(kBits, quad) - to_bit;
  if (shift != 0) line = shift > 0 ? hn::ShiftRightSame(line, shift) : hn::ShiftLeftSame(line, -shift);
  if constexpr (kBits == 8) return hn::BitCast(kBytes, line);
  return hn::And(hn::BitCast(kBytes, line), hn::Set(kBytes, ((1 << kBits) - 1) << to_bit));
}

/// blocks::levels_of, for a row in each lane.
template <Coding kCoding>
HWY_INLINE Bytes levels_of(const uint8_t* step, int quad) {
  Bytes levels = piece_of<kCoding.low_bits>(step, quad, 0);
  if constexpr (kCoding.high_bits > 0) {
    const uint8_t* plane = step + blocks::plane_bytes(kCoding.low_bits);
    levels = hn::Or(levels, piece_of<kCoding.high_bits>(plane, quad, kCoding.low_bits));
  }
  if constexpr (kCoding.uses_levels) {
    const hn::Repartition<uint64_t, decltype(kFloats)> words;
    levels = hn::TableLookupBytes(
        hn::BitCast(kBytes, hn::Dup128VecFromValues(words, blocks::kLowLevels, blocks::kHighLevels)), levels);
  }
  return levels;
}

/// One of the passes that tiles of rows make over the same weights.
struct Pass {
  int index = 0;
  int count = 1;
};

/// Walks along some panels side by side.
template <Coding kPacking, int kPanels = 1>
class PackedSteps {
 public:
  static constexpr Coding kCoding = kPacking;
  static constexpr int kVectors = kPanels * kPanelVectors;

  /// A lone pass fetches just ahead of itself. Several each fetch a share of the next panel, so that memory
  /// is busy during all of them.
  HWY_INLINE PackedSteps(const BlockProduct& product, int64_t panel, Pass pass = {})
      : layout_(product.layout),
        panel_stride_(product.panel_stride),
        block_(product.panels + panel * panel_stride_),
        codes_(block_ + layout_.codes_byte) {
    const int step_bytes = layout_.has_groups() ? layout_.block_bytes / 8 : layout_.block_bytes;
    ahead_step_ = step_bytes / pass.count;
    ahead_ = block_ + 1024 + (pass.count > 1 ? product.steps * (step_bytes + pass.index * ahead_step_) : 0);
  }

  HWY_INLINE Bytes weights(int v, int quad) const {
    return levels_of<kCoding>(codes_ + panel_of(v) + 4 * lane_of(v), quad);
  }
  HWY_INLINE Vector scales(int v, int half) const { return numbers(v, half, 0, layout_.group_scales_byte); }
  HWY_INLINE bool has_offsets() const { return layout_.has_offsets; }
  HWY_INLINE Vector offsets(int v, int half) const {
    return numbers(v, half, layout_.offsets_byte, layout_.group_offsets_byte);
  }

  HWY_INLINE void advance() {
    for_each<kStepBytes / 64 + 1, kPanels>(
        [&](int line, int panel) { fetch_soon(ahead_ + panel * panel_stride_ + ptrdiff_t{64} * line); });
    ahead_ += ahead_step_;
    codes_ += kStepBytes;
    if (++step_ < layout_.block_steps) return;
    step_ = 0;
    block_ = codes_;
    codes_ += layout_.codes_byte;
  }

 private:
  static constexpr int kStepBytes = blocks::step_bytes(kCoding);

  HWY_INLINE int64_t panel_of(int v) const { return v / kPanelVectors * panel_stride_; }
  static HWY_INLINE int64_t lane_of(int v) { return v % kPanelVectors * kLanes; }

  HWY_INLINE Vector numbers(int v, int half, int shared_byte, int group_byte) const {
    const uint8_t* block = block_ + panel_of(v);
    const Vector shared = load(reinterpret_cast<const Float16*>(block + shared_byte) + lane_of(v));
    if (!layout_.has_groups()) return shared;
    const int64_t group = step_ * (kStepColumns / kCoding.group_weights) + half;
    const hn::Rebind<int8_t, decltype(kFloats)> narrow;
    const auto bytes = hn::LoadU(
        narrow, reinterpret_cast<const int8_t*>(block + group_byte) + group * kPanelRows + lane_of(v));
    return hn::Mul(shared, hn::ConvertTo(kFloats, hn::PromoteTo(kInts, bytes)));
  }

  blocks::PanelLayout layout_;
  int64_t panel_stride_;
  const uint8_t* block_;
  const uint8_t* codes_;
  int step_ = 0;
  const uint8_t* ahead_;
  int ahead_step_;
};

/// All that matters of a coding once it is expanded, so that formats share their kernels.
constexpr Coding expanded(Coding coding) {
  return {kAddsPairs ? std::max(coding.level_bits(), 4) : 8, 0, coding.group_weights};
}

/// Walks along a buffer of steps that are two vectors wide.
template <Coding kExpanded>
struct ExpandedSteps {
  static constexpr Coding kCoding = kExpanded;
  static constexpr int kVectors = 2;
  static constexpr int kGroups = kStepColumns / kCoding.group_weights;

  struct Step {
    /// Fills in the vectors from `first` on.
    template <class Packed>
    HWY_INLINE void expand(const Packed& packed, int first) {
      for_each<1, Packed::kVectors>([&](int, int v) HWY_ATTR {
        for_each<1, kStepQuads>([&](int, int quad)
                                    HWY_ATTR { weights[quad][first + v] = packed.weights(v, quad); });
        for (int half = 0; half < kGroups; ++half) {
          scales[half][first + v] = packed.scales(v, half);
          if (packed.has_offsets()) offsets[half][first + v] = packed.offsets(v, half);
        }
      });
    }

    Bytes weights[kStepQuads][kVectors];
    Vector scales[kGroups][kVectors];
    Vector offsets[kGroups][kVectors];
  };

  HWY_INLINE Bytes weights(int v, int quad) const { return step->weights[quad][v]; }
  HWY_INLINE Vector scales(int v, int half) const { return step->scales[half][v]; }
  HWY_INLINE bool has_offsets() const { return with_offsets; }
  HWY_INLINE Vector offsets(int v, int half) const { return step->offsets[half][v]; }
  HWY_INLINE void advance() { ++step; }

  const Step* step;
  bool with_offsets;
};

}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
