// How a quantised matrix is held: in panels of 16 rows, whose blocks are rearranged into one form.
//
// A block of a panel is its f16 scales, its f16 offsets, its int8 group scales and group offsets, each for 16
// rows side by side, and then its codes, in steps of 32 columns. A step is a plane of low bits and one of
// high bits. On the CPU a plane is made of lines, in which each row has four bytes: their lowest bits belong
// to a quad of neighbouring columns, the next bits to the next quad, and so on. One shift and one mask of a
// line thus give what an int8 dot product takes. cuda/block_fragments.cuh has the GPU's order. No bit is
// lost, and few are added.
#pragma once

#include <treadle/core/integers.hpp>
#include <treadle/kernels/math/gguf_blocks.hpp>

namespace treadle::blocks {

inline constexpr int kPanelRows = 16;
inline constexpr int kStepColumns = 32;
inline constexpr int kStepQuads = kStepColumns / 4;
inline constexpr int kLineBytes = kPanelRows * 4;

/// Where a quad's bits are, in a plane with this many for each weight.
TREADLE_INLINE constexpr int line_byte(int bits, int quad) { return quad * bits / 8 * kLineBytes; }
TREADLE_INLINE constexpr int line_shift(int bits, int quad) { return quad * bits % 8; }
TREADLE_INLINE constexpr int plane_bytes(int bits) { return bits * kLineBytes; }
TREADLE_INLINE constexpr int step_bytes(Coding coding) {
  return plane_bytes(coding.low_bits + coding.high_bits);
}

struct PanelLayout {
  WeightFormat format;
  Coding coding;
  int zero;
  bool has_offsets;
  int block_steps;  // 8 if there are group numbers, else 1

  // Bytes from the start of a block, where its scales are.
  int offsets_byte;
  int group_scales_byte;
  int group_offsets_byte;
  int codes_byte;
  int block_bytes;

  template <class F>
  static TREADLE_INLINE constexpr PanelLayout of() {
    constexpr int kCopies = F::kHasOffsets ? 2 : 1;
    constexpr int kHalves = kPanelRows * sizeof(Float16);
    constexpr int kGroupBytes = F::kHasGroups ? F::kWeights / F::kCoding.group_weights * kPanelRows : 0;
    constexpr int kSteps = F::kWeights / kStepColumns;
    constexpr int kCodes = kCopies * (kHalves + kGroupBytes);
    return {F::kName,
            F::kCoding,
            F::kZero,
            F::kHasOffsets,
            kSteps,
            kHalves,
            kCopies * kHalves,
            kCopies * kHalves + kGroupBytes,
            kCodes,
            kCodes + kSteps * step_bytes(F::kCoding)};
  }

  static PanelLayout of(WeightFormat format) {
    PanelLayout layout = {};
    visit_format(format, [&]<class F>(F) { layout = of<F>(); });
    return layout;
  }

  TREADLE_INLINE constexpr bool has_groups() const { return block_steps > 1; }
  TREADLE_INLINE constexpr int block_columns() const { return block_steps * kStepColumns; }

  /// Of whole blocks in one panel.
  TREADLE_INLINE int64_t bytes_for(int64_t columns) const {
    return (has_groups() ? columns / 256 : columns / kStepColumns) * block_bytes;
  }

  /// The block that holds an element.
  TREADLE_INLINE int64_t block_at(int64_t row, int64_t column, int64_t columns) const {
    return row / kPanelRows * bytes_for(columns) + bytes_for(column);
  }
};

/// weight = scale * (level - zero) + offset, for one group of one row.
struct Scaling {
  float scale;
  float offset;
};

TREADLE_INLINE Scaling scaling_of(const PanelLayout& layout, const uint8_t* block, int row, int group) {
  const auto number = [&](int byte, int group_byte) {
    const auto shared = static_cast<float>(reinterpret_cast<const Float16*>(block + byte)[row]);
    if (!layout.has_groups()) return shared;
    return shared * static_cast<float>(static_cast<int8_t>(block[group_byte + group * kPanelRows + row]));
  };
  // Adding minus zero changes nothing, not even the sign of a zero.
  return {number(0, layout.group_scales_byte),
          layout.has_offsets ? number(layout.offsets_byte, layout.group_offsets_byte) : -0.0F};
}

/// The levels of one row's quad in a step, a byte each.
TREADLE_INLINE uint32_t levels_of(Coding coding, const uint8_t* step, int row, int quad) {
  const auto piece = [&](const uint8_t* plane, int bits) {
    const uint32_t word = reinterpret_cast<const uint32_t*>(plane + line_byte(bits, quad))[row];
    return word >> line_shift(bits, quad) & ((1U << bits) - 1) * 0x01010101;
  };
  uint32_t codes = piece(step, coding.low_bits);
  if (coding.high_bits > 0)
    codes |= piece(step + plane_bytes(coding.low_bits), coding.high_bits) << coding.low_bits;
  if (!coding.uses_levels) return codes;
  uint32_t levels = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const uint64_t eight = (codes >> shift & 8) == 0 ? kLowLevels : kHighLevels;
    levels |= static_cast<uint32_t>(eight >> (codes >> shift & 7) * 8 & 0xFF) << shift;
  }
  return levels;
}

/// The weights of a row from `column` on, which lie in one group.
template <int kCount>
TREADLE_INLINE void unpack(const PanelLayout& layout, const uint8_t* panels, int64_t columns, int64_t row,
                           int64_t column, float* weights) {
  const uint8_t* block = panels + layout.block_at(row, column, columns);
  const int in_panel = static_cast<int>(row % kPanelRows);
  const int in_block = static_cast<int>(column) & (layout.block_columns() - 1);
  const auto [scale, offset] = scaling_of(layout, block, in_panel, in_block / layout.coding.group_weights);
  const uint8_t* step = block + (layout.codes_byte + in_block / kStepColumns * step_bytes(layout.coding));
  TREADLE_UNROLL
  for (int quad = 0; quad < kCount / 4; ++quad) {
    const uint32_t levels = levels_of(layout.coding, step, in_panel, in_block % kStepColumns / 4 + quad);
    for (int i = 0; i < 4; ++i) {
      const int level = static_cast<int>(levels >> 8 * i & 0xFF) - layout.zero;
      weights[4 * quad + i] = scale * static_cast<float>(level) + offset;
    }
  }
}

/// Copies all of one of GGUF's blocks but its codes into a row of a panel's block.
template <class F>
TREADLE_INLINE void pack_numbers(const uint8_t* source, uint8_t* block, int row) {
  constexpr PanelLayout kLayout = PanelLayout::of<F>();
  constexpr Coding kCoding = F::kCoding;
  reinterpret_cast<uint16_t*>(block)[row] = read_at<uint16_t>(source + F::kScaleByte);
  if constexpr (F::kHasOffsets) {
    reinterpret_cast<uint16_t*>(block + kLayout.offsets_byte)[row] =
        read_at<uint16_t>(source + F::kOffsetByte) ^ (F::kHasGroups ? 0x8000 : 0);
  }
  for (int group = 0; F::kHasGroups && group < F::kWeights / kCoding.group_weights; ++group) {
    uint8_t* numbers = block + (group * kPanelRows + row);
    numbers[kLayout.group_scales_byte] = read(source, F::group_scale(group)) - F::kGroupScaleZero;
    if (F::kHasOffsets) numbers[kLayout.group_offsets_byte] = read(source, F::group_offset(group));
  }
}

/// Rearranges one of GGUF's blocks into a row of a panel's block, for the CPU.
template <class F>
TREADLE_INLINE void pack(const uint8_t* source, uint8_t* block, int row) {
  constexpr PanelLayout kLayout = PanelLayout::of<F>();
  constexpr Coding kCoding = F::kCoding;
  pack_numbers<F>(source, block, row);
  for (int step = 0; step < kLayout.block_steps; ++step) {
    uint32_t lines[kCoding.low_bits + kCoding.high_bits] = {};
    TREADLE_UNROLL
    for (int quad = 0; quad < kStepQuads; ++quad) {
      const uint32_t codes = read_quad<F>(source, step * kStepColumns + 4 * quad);
      const auto put = [&](int first_line, int bits, uint32_t piece) {
        lines[first_line + line_byte(bits, quad) / kLineBytes] |= (piece & ((1U << bits) - 1) * 0x01010101)
                                                                  << line_shift(bits, quad);
      };
      put(0, kCoding.low_bits, codes);
      if constexpr (kCoding.high_bits > 0)
        put(kCoding.low_bits, kCoding.high_bits, codes >> kCoding.low_bits);
    }
    auto* words = reinterpret_cast<uint32_t*>(block + (kLayout.codes_byte + step * step_bytes(kCoding)));
    for (int line = 0; line < kCoding.low_bits + kCoding.high_bits; ++line)
      words[line * kPanelRows + row] = lines[line];
  }
}

}  // namespace treadle::blocks
