// The writer for 16-bit results without a residual. Rounded, they fit in half the registers, and wait there
// to be stored a strip at a time behind the next tile's products. The activation, if any, is a
// LogisticActivation, and only 8-bit operands may have scales.
#pragma once

#include <treadle/kernels/cuda/gemm/writer.cuh>

namespace treadle::cuda::hopper {

template <int kColumns, class Kind>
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
  }

  __device__ void take(const Sum (&sums)[kColumns / 2], Corner corner) {
#pragma unroll 1
    while (kWaits && stored_ < columns_) advance();  // after a product of very few steps
    float y[kColumns / 2];
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) y[i] = static_cast<float>(sums[i]);
    if constexpr (kScales) scale_and_shift(y, corner);
    if (gemm_.gated) {
      gate_and_round(y);
    } else {
      activate_and_round(y);
    }
    to_ = static_cast<uint16_t*>(gemm_.out.data) + corner.offset_in(gemm_);
    rows_ = static_cast<int>(gemm_.rows) - corner.row;
    columns_ = min(static_cast<int>(gemm_.columns) - corner.column, kColumns) >> (gemm_.gated ? 1 : 0);
    stored_ = 0;
    if constexpr (!kWaits) store_at_once();
  }

  __device__ void advance() {
    if (stored_ >= columns_) return;
#pragma unroll
    for (int column = 0; column < kColumns; column += Strip::kColumns) {
      // Told that they are equal, the compiler would index the registers, and so move them to memory.
      if (column <= stored_ && stored_ < column + Strip::kColumns) staging_.fill(waiting_ + column / 16);
    }
    staging_.store(to_ + stored_, gemm_.width(), rows_, columns_ - stored_, is_aligned());
    stored_ += Strip::kColumns;
  }

  __device__ void finish() {
    if constexpr (kWaits) store_at_once();
  }

 private:
  static constexpr bool kScales = !std::is_same_v<Kind, WideFloats>;
  static constexpr bool kWaits = !std::is_same_v<Kind, Float8>;  // whose second sums need the registers

  __device__ bool is_aligned() const {
    return (reinterpret_cast<uintptr_t>(gemm_.out.data) | 2 * gemm_.width()) % kVectorBytes == 0;
  }

  /// Nothing hides this, so the usual case is straight-line code.
  __device__ void store_at_once() {
    if (is_aligned()) {
#pragma unroll
      for (int column = 0; column < kColumns; column += Strip::kColumns) {
        if (column >= columns_) break;
        staging_.fill(waiting_ + column / 16);
        staging_.store(to_ + column, gemm_.width(), rows_, columns_ - column);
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

  __device__ void activate_and_round(float (&y)[kColumns / 2]) {
    if (gemm_.activation != Activation::identity) {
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
  uint4 waiting_[(kColumns + 63) / 64 * 4];
  uint16_t* to_;
  int rows_, columns_ = 0, stored_ = 0;
};

}  // namespace treadle::cuda::hopper
