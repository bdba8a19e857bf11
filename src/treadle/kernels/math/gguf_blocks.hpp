// Where each of GGUF's block formats keeps its numbers. Reading and writing both follow from that, since all
// of the formats mean the same:
//
//     weight = scale * group scale * (level of its code - zero) + offset * group offset
//
// A block of 32 weights has no group numbers. A block of 256 has them for each 16 or 32 weights.
#pragma once

#include <cstring>
#include <initializer_list>

#include <treadle/core/weight_format.hpp>

namespace treadle::blocks {

/// What a kernel must know to turn codes into integers.
struct Coding {
  int low_bits;
  int high_bits = 0;
  int group_weights = 32;
  bool uses_levels = false;  // a code picks one of kLevels, and is not a level itself

  TREADLE_INLINE constexpr int level_bits() const { return uses_levels ? 8 : low_bits + high_bits; }
};

/// The 16 uneven levels of the IQ4 formats, one in each byte, around a zero of 128.
inline constexpr uint64_t kLowLevels = 0x766A5D4F3F2D1801;
inline constexpr uint64_t kHighLevels = 0xF1D9C5B5A6998D81;

/// Some bits of one byte of a block.
struct Bits {
  int byte = 0;
  int shift = 0;
  int count = 0;
};

/// An unsigned number, stored in up to two pieces.
struct Number {
  Bits low;
  Bits high = {};
  uint32_t flipped = 0;  // the sign bit, where the file has two's complement
};

#define TREADLE_FIELD static TREADLE_INLINE constexpr Number

struct Defaults {
  static constexpr int kZero = 0;
  static constexpr int kScaleByte = 0;    // of an f16
  static constexpr int kOffsetByte = -1;  // of an f16, if there is one; blocks of 256 store it negated
  static constexpr int kGroupScaleZero = 0;
  TREADLE_FIELD group_scale(int) { return {}; }
  TREADLE_FIELD group_offset(int) { return {}; }

  /// A run of `width` bytes from `first` holds weights in its lowest bits, then in its next, and so on; then
  /// comes another run.
  static TREADLE_INLINE constexpr Bits layered(int first, int width, int bits, int i) {
    const int layers = 8 / bits;
    return {first + i / (width * layers) * width + i % width, i / width % layers * bits, bits};
  }
};

template <WeightFormat>
struct Block;

template <>
struct Block<WeightFormat::q8_0> : Defaults {
  static constexpr Coding kCoding = {8};
  static constexpr int kZero = 128;
  TREADLE_FIELD code(int i) { return {{2 + i, 0, 8}, {}, 0x80}; }
};

template <>
struct Block<WeightFormat::q4_0> : Defaults {
  static constexpr Coding kCoding = {4};
  static constexpr int kZero = 8;
  TREADLE_FIELD code(int i) { return {layered(2, 16, 4, i)}; }
};

template <>
struct Block<WeightFormat::q4_1> : Defaults {
  static constexpr Coding kCoding = {4};
  static constexpr int kOffsetByte = 2;
  TREADLE_FIELD code(int i) { return {layered(4, 16, 4, i)}; }
};

template <>
struct Block<WeightFormat::q5_0> : Defaults {
  static constexpr Coding kCoding = {4, 1};
  static constexpr int kZero = 16;
  TREADLE_FIELD code(int i) { return {layered(6, 16, 4, i), layered(2, 1, 1, i)}; }
};

template <>
struct Block<WeightFormat::q5_1> : Defaults {
  static constexpr Coding kCoding = {4, 1};
  static constexpr int kOffsetByte = 2;
  TREADLE_FIELD code(int i) { return {layered(8, 16, 4, i), layered(4, 1, 1, i)}; }
};

template <>
struct Block<WeightFormat::iq4_nl> : Block<WeightFormat::q4_0> {
  static constexpr Coding kCoding = {4, 0, 32, true};
  static constexpr int kZero = 128;
};

template <>
struct Block<WeightFormat::q2_k> : Defaults {
  static constexpr Coding kCoding = {2, 0, 16};
  static constexpr int kScaleByte = 80;
  static constexpr int kOffsetByte = 82;
  TREADLE_FIELD code(int i) { return {layered(16, 32, 2, i)}; }
  TREADLE_FIELD group_scale(int g) { return {{g, 0, 4}}; }
  TREADLE_FIELD group_offset(int g) { return {{g, 4, 4}}; }
};

template <>
struct Block<WeightFormat::q3_k> : Defaults {
  static constexpr Coding kCoding = {2, 1, 16};
  static constexpr int kZero = 4;
  static constexpr int kScaleByte = 108;
  static constexpr int kGroupScaleZero = 32;
  TREADLE_FIELD code(int i) { return {layered(32, 32, 2, i), layered(0, 32, 1, i)}; }
  TREADLE_FIELD group_scale(int g) { return {layered(96, 8, 4, g), layered(104, 4, 2, g)}; }
};

template <>
struct Block<WeightFormat::q4_k> : Defaults {
  static constexpr Coding kCoding = {4};
  static constexpr int kOffsetByte = 2;
  TREADLE_FIELD code(int i) { return {layered(16, 32, 4, i)}; }
  TREADLE_FIELD group_scale(int g) {
    return g < 4 ? Number{{4 + g, 0, 6}} : Number{{8 + g, 0, 4}, {g, 6, 2}};
  }
  TREADLE_FIELD group_offset(int g) {
    return g < 4 ? Number{{8 + g, 0, 6}} : Number{{8 + g, 4, 4}, {4 + g, 6, 2}};
  }
};

template <>
struct Block<WeightFormat::q5_k> : Block<WeightFormat::q4_k> {
  static constexpr Coding kCoding = {4, 1};
  TREADLE_FIELD code(int i) { return {layered(48, 32, 4, i), layered(16, 32, 1, i)}; }
};

template <>
struct Block<WeightFormat::q6_k> : Defaults {
  static constexpr Coding kCoding = {4, 2, 16};
  static constexpr int kZero = 32;
  static constexpr int kScaleByte = 208;
  static constexpr int kGroupScaleZero = 128;
  TREADLE_FIELD code(int i) { return {layered(0, 64, 4, i), layered(128, 32, 2, i)}; }
  TREADLE_FIELD group_scale(int g) { return {{192 + g, 0, 8}, {}, 0x80}; }
};

template <>
struct Block<WeightFormat::iq4_xs> : Block<WeightFormat::iq4_nl> {
  static constexpr int kGroupScaleZero = 32;
  TREADLE_FIELD code(int i) { return {layered(8, 16, 4, i)}; }
  TREADLE_FIELD group_scale(int g) { return {layered(4, 1, 4, g), layered(2, 1, 2, g)}; }
};

#undef TREADLE_FIELD

/// A block format with its sizes.
template <WeightFormat kFormat>
struct Format : Block<kFormat> {
  static constexpr WeightFormat kName = kFormat;
  static constexpr int kWeights = info_of(kFormat).block_weights;
  static constexpr int kBytes = info_of(kFormat).block_bytes;
  static constexpr bool kHasGroups = kWeights > 32;
  static constexpr bool kHasOffsets = Block<kFormat>::kOffsetByte >= 0;
};

/// Calls `visitor` with the Format, if it is one of blocks.
template <class Visitor>
void visit_format(WeightFormat format, Visitor&& visitor) {
  const auto visit = [&]<WeightFormat kFormat>() {
    if constexpr (has_blocks(kFormat)) visitor(Format<kFormat>());
  };
#define TREADLE_ROW(name, ...) \
  case WeightFormat::name: return visit.template operator()<WeightFormat::name>();
  switch (format) { TREADLE_FOR_EACH_WEIGHT_FORMAT(TREADLE_ROW) }
#undef TREADLE_ROW
}

/// Blocks are not aligned.
template <class T>
TREADLE_INLINE T read_at(const uint8_t* bytes) {
  T value;
  memcpy(&value, bytes, sizeof value);
  return value;
}

/// A 1 in each byte of a Word.
template <class Word>
inline constexpr uint32_t kOnes = static_cast<Word>(0x01010101);

/// With a Word of four bytes, this also reads the same number of the three bytes that follow.
template <class Word = uint8_t>
TREADLE_INLINE uint32_t read(const uint8_t* block, Number number) {
  const auto piece = [block](Bits bits) {
    return read_at<Word>(block + bits.byte) >> bits.shift & ((1U << bits.count) - 1) * kOnes<Word>;
  };
  return (piece(number.low) | piece(number.high) << number.low.count) ^ number.flipped * kOnes<Word>;
}

/// Into bits that are still zero.
template <class Word = uint8_t>
void write(uint8_t* block, Number number, uint32_t value) {
  value ^= number.flipped * kOnes<Word>;
  for (const Bits bits : {number.low, number.high}) {
    const auto word = static_cast<Word>(read_at<Word>(block + bits.byte) |
                                        (value & ((1U << bits.count) - 1) * kOnes<Word>) << bits.shift);
    if (bits.count > 0) memcpy(block + bits.byte, &word, sizeof word);
    value >>= bits.count;
  }
}

/// Q5_0 and Q5_1 keep the top bits of neighbours in one byte. Everywhere else neighbours are a byte apart.
template <class F>
inline constexpr bool kHasTopBitsInARow = F::code(1).high.shift != F::code(0).high.shift;

/// The codes of weights i to i + 3, a byte each; i is a multiple of 4.
template <class F>
TREADLE_INLINE uint32_t read_quad(const uint8_t* block, int i) {
  const Number code = F::code(i);
  if constexpr (!kHasTopBitsInARow<F>) return read<uint32_t>(block, code);
  const uint32_t tops = read(block, {{code.high.byte, code.high.shift, 4}});
  return read<uint32_t>(block, {code.low}) | (tops * 0x00204081 & 0x01010101) << 4;
}

template <class F>
void write_quad(uint8_t* block, int i, uint32_t codes) {
  const Number code = F::code(i);
  if constexpr (!kHasTopBitsInARow<F>) return write<uint32_t>(block, code, codes);
  write<uint32_t>(block, {code.low}, codes);
  write(block, {{code.high.byte, code.high.shift, 4}}, (codes >> 4 & 0x01010101) * 0x10204080 >> 28);
}

}  // namespace treadle::blocks
