// The formats that a matrix of weights comes in: plain floats, GGUF's blocks of small integers, and FP8 with
// a scale for each row.
#pragma once

#include <treadle/core/dtype.hpp>

// A row is the name, GGUF's number for it, and the weights and bytes in a block.
#define TREADLE_FOR_EACH_WEIGHT_FORMAT(ROW) \
  ROW(f32, 0, 1, 4)                         \
  ROW(bf16, 30, 1, 2)                       \
  ROW(f16, 1, 1, 2)                         \
  ROW(q8_0, 8, 32, 34)                      \
  ROW(q4_0, 2, 32, 18)                      \
  ROW(q4_1, 3, 32, 20)                      \
  ROW(q5_0, 6, 32, 22)                      \
  ROW(q5_1, 7, 32, 24)                      \
  ROW(iq4_nl, 20, 32, 18)                   \
  ROW(q2_k, 10, 256, 84)                    \
  ROW(q3_k, 11, 256, 110)                   \
  ROW(q4_k, 12, 256, 144)                   \
  ROW(q5_k, 13, 256, 176)                   \
  ROW(q6_k, 14, 256, 210)                   \
  ROW(iq4_xs, 23, 256, 136)                 \
  ROW(fp8, kNotInGguf, 1, 1)

namespace treadle {

inline constexpr uint32_t kNotInGguf = ~0U;

enum class WeightFormat : uint8_t {
#define TREADLE_ROW(name, ...) name,
  TREADLE_FOR_EACH_WEIGHT_FORMAT(TREADLE_ROW)
#undef TREADLE_ROW
};

struct WeightFormatInfo {
  WeightFormat format;
  std::string_view name;
  uint32_t gguf_type;
  int64_t block_weights;
  int64_t block_bytes;

  constexpr int64_t bytes_for(int64_t weights) const { return weights / block_weights * block_bytes; }
};

inline constexpr WeightFormatInfo kWeightFormats[] = {
#define TREADLE_ROW(name, ...) {WeightFormat::name, #name, __VA_ARGS__},
    TREADLE_FOR_EACH_WEIGHT_FORMAT(TREADLE_ROW)
#undef TREADLE_ROW
};

constexpr const WeightFormatInfo& info_of(WeightFormat format) {
  return kWeightFormats[static_cast<int>(format)];
}
constexpr std::string_view format_as(WeightFormat format) { return info_of(format).name; }
constexpr bool is_quantized(WeightFormat format) { return format > WeightFormat::f16; }
constexpr bool has_blocks(WeightFormat format) { return info_of(format).block_weights > 1; }

/// For f32, bf16 and f16.
constexpr WeightFormat plain_format(DType dtype) {
  return dtype == DType::bf16  ? WeightFormat::bf16
         : dtype == DType::f16 ? WeightFormat::f16
                               : WeightFormat::f32;
}

/// The dtype of a tensor that holds weights as a file stores them: bytes, if they are quantised.
constexpr DType stored_dtype(WeightFormat format) {
  constexpr DType kPlain[] = {DType::f32, DType::bf16, DType::f16};
  return is_quantized(format) ? DType::u8 : kPlain[static_cast<int>(format)];
}

}  // namespace treadle
