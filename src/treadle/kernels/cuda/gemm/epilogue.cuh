// What happens to a product's sums on their way out: scales, bias, activation, gate and residual.
#pragma once

#include <treadle/kernels/cuda/exponential.cuh>
#include <treadle/kernels/cuda/gemm/tile_order.cuh>
#include <treadle/kernels/cuda/memory.cuh>
#include <treadle/kernels/math/scalar.hpp>

namespace treadle::cuda {

/// SiLU and GELU's tanh form are both x logistic(x (a + b x²)). Approximate instructions take a third of the
/// time, and err by a few units in f32's last place.
class LogisticActivation {
 public:
  __device__ explicit LogisticActivation(Activation activation)
      : linear_(-std::numbers::log2e_v<float> * (activation == Activation::silu ? 1 : 1.5957691F)),
        cubic_(activation == Activation::silu ? 0 : 0.044715F * linear_) {}

  __device__ float operator()(float x) const {
    return __fdividef(x, 1 + power_of_two(x * fmaf(cubic_ * x, x, linear_)));
  }

 private:
  float linear_, cubic_;
};

template <int kCount, class Sum = float>
struct alignas(kCount == 2 ? 8 : 16) SumRun {
  Sum values[kCount];
};

/// Neighbouring sums of a row: two from any even column, or eight where the outputs are aligned. Whatever
/// lies outside the matrix is neither read nor written.
template <int kCount>
class OutputRun {
 public:
  OutputRun() = default;

  /// Loads the addends, so that a kernel can hide their latency by making the run early.
  __device__ OutputRun(const Gemm& gemm, Corner at) : at_(at) {
    if (!has(gemm, 0)) return;
    if (gemm.bias != nullptr) load({const_cast<float*>(gemm.bias)}, at.column, is_whole(gemm), bias_);
    if (gemm.residual.data != nullptr)
      load(gemm.residual, at.offset_in(gemm), is_whole(gemm) && !gemm.gated, residual_);
  }

  template <class Sum>
  __device__ void write(const Gemm& gemm, const SumRun<kCount, Sum> sums) const {
    if (!has(gemm, 0)) return;
    const bool keeps_bits = std::is_integral_v<Sum> && gemm.out.dtype == DType::i32;
    float y[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      y[i] = keeps_bits ? std::bit_cast<float>(sums.values[i]) : static_cast<float>(sums.values[i]);
    if (!keeps_bits) finish(gemm, y);
    const kernels::Buffer out = {gemm.out.data, keeps_bits ? DType::f32 : gemm.out.dtype};
    const int64_t offset = at_.offset_in(gemm);
    const bool whole = is_whole(gemm) && !gemm.gated;
    if constexpr (kCount == 2) {
      store_float(out, offset, y[0]);
      if (whole) store_float(out, offset + 1, y[1]);
    } else if (out.dtype == DType::f32) {
      auto* to = reinterpret_cast<float4*>(static_cast<float*>(out.data) + offset);
      to[0] = {y[0], y[1], y[2], y[3]};
      if (whole) to[1] = {y[4], y[5], y[6], y[7]};
    } else {
      const uint4 packed = out.dtype == DType::bf16 ? pack_eight(y) : pack_eight<Float16>(y);
      void* to = static_cast<uint16_t*>(out.data) + offset;
      if (whole) *static_cast<uint4*>(to) = packed;
      if (!whole) *static_cast<uint2*>(to) = {packed.x, packed.y};
    }
  }

 private:
  __device__ bool has(const Gemm& gemm, int i) const {
    return at_.row < static_cast<int>(gemm.rows) && at_.column + i < static_cast<int>(gemm.columns);
  }
  __device__ bool is_whole(const Gemm& gemm) const { return kCount == 8 || has(gemm, 1); }

  /// All of the values, or the first half.
  __device__ static void load(const kernels::Buffer& from, int64_t offset, bool whole, float (&to)[kCount]) {
    if (kCount == 8 && from.dtype == DType::f32) {
      const auto* vectors = reinterpret_cast<const uint4*>(static_cast<const float*>(from.data) + offset);
      const uint4 halves[] = {vectors[0], whole ? vectors[1] : uint4{}};
#pragma unroll
      for (int i = 0; i < kCount; ++i) to[i] = element_of<float>(halves[i / 4], i % 4);
    } else if (kCount == 8) {
      const auto* vectors = reinterpret_cast<const uint2*>(static_cast<const uint16_t*>(from.data) + offset);
      const uint2 first = vectors[0], second = whole ? vectors[1] : uint2{};
      const uint4 all = {first.x, first.y, second.x, second.y};
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        to[i] = from.dtype == DType::bf16 ? element_of<BFloat16>(all, i) : element_of<Float16>(all, i);
    } else {
      to[0] = load_float(from, offset);
      if (whole) to[1] = load_float(from, offset + 1);
    }
  }

  __device__ void finish(const Gemm& gemm, float (&y)[kCount]) const {
    if (const Scales& scales = gemm.a_scales; scales.data != nullptr) {
#pragma unroll
      for (float& value : y) value *= scales.data[at_.row * scales.stride];
    }
    if (const Scales& scales = gemm.b_scales; scales.data != nullptr) {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        y[i] *= scales.data[(at_.column + (is_whole(gemm) ? i : 0)) * scales.stride];
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) y[i] += bias_[i];
    const auto apply = [&](auto activate) {
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i)
        y[i] = activate(gemm.gated ? y[2 * i] : y[i]) * (gemm.gated ? y[2 * i + 1] : 1);
      if (gemm.gated) return;
#pragma unroll
      for (int i = kCount / 2; i < kCount; ++i) y[i] = activate(y[i]);
    };
    if (gemm.has_logistic_activation()) {
      apply(LogisticActivation(gemm.activation));
    } else if (gemm.activation != Activation::identity || gemm.gated) {
      scalar::visit_activation<float>(
          gemm.activation, [&]<class Formula>(Formula) { apply([](float x) { return Formula::value(x); }); });
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) y[i] += residual_[i];
  }

  Corner at_ = {};
  float bias_[kCount] = {};
  float residual_[kCount] = {};
};

/// The threads that share a tile's outputs.
struct Writers {
  int member;
  int size;
};

/// Writes a tile, a warp to each stretch of a row. `read<count>(row, column)` gives a SumRun.
template <int kCount, int kColumns, class Read>
__device__ inline void write_runs(const Gemm& gemm, Corner corner, int rows, Writers writers, Read read) {
  constexpr int kRowRuns = kColumns / kCount;
  const int runs = min(rows, static_cast<int>(gemm.rows) - corner.row) * kRowRuns;
#pragma unroll 1
  for (int run = writers.member; run < runs; run += writers.size) {
    const int row = run / kRowRuns, column = run % kRowRuns * kCount;
    const OutputRun<kCount> outputs(gemm, corner.moved(row, column));
    outputs.write(gemm, read.template operator()<kCount>(row, column));
  }
}

/// The same, in the longest runs that the outputs allow.
template <int kColumns, class Read>
__device__ inline void write_tile(const Gemm& gemm, Corner corner, int rows, Writers writers, Read read) {
  gemm.has_aligned_outputs() ? write_runs<8, kColumns>(gemm, corner, rows, writers, read)
                             : write_runs<2, kColumns>(gemm, corner, rows, writers, read);
}

/// Sums that wait in shared memory. The padding puts a fragment's rows into different banks.
template <int kRows, int kColumns, class Sum = float>
struct ParkedSums {
  /// Parks a warp's [16, 2 kCount] fragments.
  template <int kCount>
  __device__ void park(const Sum* fragments, int row, int column, int lane) {
#pragma unroll
    for (int i = 0; i < kCount; i += 2)
      run<2>(row + lane / 4 + i / 2 % 2 * 8, column + i / 4 * 8 + lane % 4 * 2) = {fragments[i],
                                                                                   fragments[i + 1]};
  }

  template <int kCount>
  __device__ SumRun<kCount, Sum>& run(int row, int column) {
    return *reinterpret_cast<SumRun<kCount, Sum>*>(&sums[row][column]);
  }

  __device__ void write(const Gemm& gemm, Corner corner, Writers writers) {
    write_tile<kColumns>(gemm, corner, kRows, writers,
                         [&]<int kCount>(int row, int column) { return run<kCount>(row, column); });
  }

  alignas(16) Sum sums[kRows][kColumns + 8];
};

}  // namespace treadle::cuda
