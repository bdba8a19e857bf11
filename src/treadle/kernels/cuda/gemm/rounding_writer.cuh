// The writer for 16-bit results. Rounded, they fit in half the registers, and wait there to be stored a strip
// at a time behind the next tile's products. Once they are gone, that tile's residual arrives in their place.
#pragma once

#include <utility>

#include <treadle/kernels/cuda/gemm/writer.cuh>

namespace treadle::cuda::hopper {

/// Without kFuses there is only a bias, and for 8-bit operands, scales. With it there may also be a
/// LogisticActivation, gated or not; or else, for wider operands, an aligned residual of the result's dtype.
/// The two are compiled apart since a short product notices even the code that it jumps over.
template <int kColumns, class Kind, bool kFuses>
class RoundingWriter {
 public:
  using Sum = SumOf<Kind>;
  using Staging = Strip;

  __device__ RoundingWriter(const Gemm& gemm, Staging& staging) : gemm_(gemm), staging_(staging) {}

  __device__ void begin(Sum (&sums)[kColumns / 2], Corner corner) {
    if constexpr (kScales) {
      begin_at_zero(sums);
    } else {
      begin_at_bias(gemm_, corner, sums);
    }
    next_ = corner, needs_residual_ = has_residual();
  }

  __device__ void take(const Sum (&sums)[kColumns / 2], Corner corner) {
#pragma unroll 1
    while (kWaits && (stored_ < columns_ || needs_residual_)) advance();  // after a product of very few steps
    float y[kColumns / 2];
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) y[i] = static_cast<float>(sums[i]);
    if constexpr (kScales) scale_and_shift(y, corner);
    if (has_residual()) add_residual(y);
    if (is_gated()) {
      gate_and_round(y);
    } else {
      activate_and_round(y);
    }
    to_ = static_cast<uint16_t*>(gemm_.out.data) + offset_of(corner);
    rows_ = static_cast<int>(gemm_.rows) - corner.row;
    columns_ = min(static_cast<int>(gemm_.columns) - corner.column, kColumns) >> (is_gated() ? 1 : 0);
    stored_ = 0;
    if constexpr (!kWaits) store_at_once();
  }

  __device__ void advance() {
    if (stored_ >= columns_) {
      if (std::exchange(needs_residual_, false)) load_residual();
      return;
    }
#pragma unroll
    for (int column = 0; column < kColumns; column += Strip::kColumns) {
      // Told that they are equal, the compiler would index the registers, and so move them to memory.
      if (column <= stored_ && stored_ < column + Strip::kColumns) staging_.fill(waiting_ + column / 16);
    }
    staging_.store(to_ + stored_, width(), rows_, columns_ - stored_, is_aligned());
    stored_ += Strip::kColumns;
  }

  __device__ void finish() {
    if constexpr (kWaits) store_at_once();
  }

 private:
  static constexpr int kPieces = (kColumns + 63) / 64 * 4;  // of 16 bytes, that a lane has of whole strips
  static constexpr bool kScales = !std::is_same_v<Kind, WideFloats>;
  static constexpr bool kWaits = !std::is_same_v<Kind, Float8>;  // whose second sums need the registers

  __device__ bool is_gated() const { return kFuses && gemm_.gated; }
  __device__ bool has_residual() const { return kFuses && !kScales && gemm_.residual.data != nullptr; }
  __device__ int64_t width() const { return is_gated() ? gemm_.columns / 2 : gemm_.columns; }
  __device__ int64_t offset_of(Corner at) const {
    return kFuses ? at.offset_in(gemm_) : (at.matrix * gemm_.rows + at.row) * gemm_.columns + at.column;
  }
  __device__ bool is_aligned() const {
    return (reinterpret_cast<uintptr_t>(gemm_.out.data) | 2 * width()) % kVectorBytes == 0;
  }

  /// Nothing hides this, so the usual case is straight-line code.
  __device__ void store_at_once() {
    if (is_aligned()) {
#pragma unroll
      for (int column = 0; column < kColumns; column += Strip::kColumns) {
        staging_.fill(waiting_ + column / 16);
        staging_.store(to_ + column, width(), rows_, columns_ - column);
      }
    } else {
#pragma unroll 1
      while (stored_ < columns_) advance();
    }
  }

  __device__ void scale_and_shift(float (&y)[kColumns / 2], Corner corner) const {
    if (const Scales& scales = gemm_.a_scales; scales.data != nullptr) {
      const auto of_row = [&](int row) { return row < gemm_.rows ? scales.data[row * scales.stride] : 0; };
      const float factors[] = {of_row(corner.row + fragment_row()), of_row(corner.row + fragment_row() + 8)};
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) y[i] *= factors[i / 2 % 2];
    }
    if (const Scales& scales = gemm_.b_scales; scales.data != nullptr && scales.stride == 0) {
#pragma unroll
      for (float& sum : y) sum *= *scales.data;
    } else if (scales.data != nullptr) {
      for_each_column(gemm_, corner, y, scales.data, [](float& sum, float factor) { sum *= factor; });
    }
    if (gemm_.bias != nullptr)
      for_each_column(gemm_, corner, y, gemm_.bias, [](float& sum, float bias) { sum += bias; });
  }

  /// Whole lines at a time: piece i of a lane is in row 4 (i % 4) + lane / 8 of strip i / 4.
  __device__ void load_residual() {
    const Corner first = next_.moved(lane_index() / 8, lane_index() % 8 * 8);
    const uint16_t* from = static_cast<const uint16_t*>(gemm_.residual.data) + offset_of(first);
    const int rows = static_cast<int>(gemm_.rows) - first.row;
    const int columns = min(static_cast<int>(gemm_.columns), next_.column + kColumns) - first.column;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int row = i % 4 * 4, column = i / 4 * Strip::kColumns;
      waiting_[i] = stream_vector(from + row * gemm_.columns + column, row < rows && column < columns);
    }
  }

  /// The pieces pass through the strip, to come out as fragments.
  __device__ void add_residual(float (&y)[kColumns / 2]) {
    const auto add = [&]<class T>(T) {
#pragma unroll
      for (int strip = 0; strip < kPieces / 4; ++strip) {
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          *reinterpret_cast<uint4*>(staging_.tile.at(4 * i + lane_index() / 8, lane_index() % 8 * 8)) =
              waiting_[4 * strip + i];
        }
        __syncwarp();
#pragma unroll
        for (int i = 4 * strip; i < min(4 * strip + 4, kColumns / 16); ++i) {
          const uint4 fragment = staging_.tile.fragment(0, i % 4 * 16);
#pragma unroll
          for (int j = 0; j < 8; ++j) y[8 * i + j] += element_of<T>(fragment, j);
        }
      }
    };
    gemm_.out.dtype == DType::bf16 ? add(BFloat16()) : add(Float16());
  }

  __device__ void activate_and_round(float (&y)[kColumns / 2]) {
    if (kFuses && gemm_.activation != Activation::identity) {
      const LogisticActivation activate(gemm_.activation);
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) y[i] = activate(y[i]);
    }
    round<kColumns>(y);
  }

  /// Of each 8 results in a row, lane q of a quad makes q and q + 4, and then trades them for 2q and 2q + 1.
  __device__ void gate_and_round(const float (&y)[kColumns / 2]) {
    const LogisticActivation activate(gemm_.activation);
    float results[kColumns / 4];
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) {
      const float* pair = y + i / 4 * 8 + i % 2 * 4 + i % 4 / 2 * 2;
      results[i] = activate(pair[0]) * pair[1];
    }
    round<kColumns / 2>(results);
    const int source = lane_index() % 2 * 2, halves = lane_index() % 4 < 2 ? 0x5410 : 0x7632;
    const auto trade = [&](uint32_t two) {
      return __byte_perm(__shfl_sync(0xFFFFFFFF, two, source, 4), __shfl_sync(0xFFFFFFFF, two, source + 1, 4),
                         halves);
    };
#pragma unroll
    for (int i = 0; i < kColumns / 32; ++i)
      waiting_[i] = {trade(waiting_[i].x), trade(waiting_[i].y), trade(waiting_[i].z), trade(waiting_[i].w)};
  }

  template <int kWidth>
  __device__ void round(const float* y) {
    const auto pack = [&]<class T>(T) {
#pragma unroll
      for (int i = 0; i < kColumns / 16; ++i)
        waiting_[i] = i < kWidth / 16 ? pack_eight<T>(y + 8 * i) : uint4{};
    };
    gemm_.out.dtype == DType::bf16 ? pack(BFloat16()) : pack(Float16());
  }

  const Gemm& gemm_;
  Staging& staging_;
  uint4 waiting_[kPieces];
  uint16_t* to_;
  int rows_, columns_ = 0, stored_ = 0;
  Corner next_;  // of the tile that is being multiplied
  bool needs_residual_ = false;
};

}  // namespace treadle::cuda::hopper
