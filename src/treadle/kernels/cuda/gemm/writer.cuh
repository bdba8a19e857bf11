// A writer takes a warp's 16 rows of a tile from Hopper's tensor cores to memory. It `begin`s the sums and
// later `take`s them, may `advance` while the next tile is multiplied, and must `finish`. Here is the general
// one, and what the faster ones share.
#pragma once

#include <treadle/kernels/cuda/gemm/epilogue.cuh>
#include <treadle/kernels/cuda/gemm/operand_types.cuh>
#include <treadle/kernels/cuda/hopper.cuh>

namespace treadle::cuda::hopper {

/// Calls `apply(sum, value)` for each of a lane's sums, with the value for its column.
template <int kCount, class Sum, class Apply>
__device__ inline void for_each_column(const Gemm& gemm, Corner corner, Sum (&sums)[kCount],
                                       const float* values, Apply apply) {
  const int first = corner.column + fragment_column(), left = static_cast<int>(gemm.columns) - first;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    const int column = i / 2 * 8 + i % 2;
    const float value = column < left ? (values + first)[column] : 0;
    apply(sums[i / 2 * 4 + i % 2], value), apply(sums[i / 2 * 4 + i % 2 + 2], value);
  }
}

template <int kCount, class Sum>
__device__ inline void begin_at_zero(Sum (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] = 0;
}

/// Sums that are not scaled can begin as the bias, whose load then overlaps that of the first stage.
template <int kCount>
__device__ inline void begin_at_bias(const Gemm& gemm, Corner corner, float (&sums)[kCount]) {
  if (gemm.bias == nullptr) return begin_at_zero(sums);
  for_each_column(gemm, corner, sums, gemm.bias, [](float& sum, float bias) { sum = bias; });
}

/// For any epilogue. A warp's sums pass through shared memory, so that each lane ends with eight neighbours.
template <int kColumns, class Sum>
class GeneralWriter {
 public:
  static constexpr int kPartColumns = 32;
  using Staging = ParkedSums<16, kPartColumns, Sum>;

  __device__ GeneralWriter(const Gemm& gemm, Staging& staging) : gemm_(gemm), staging_(staging) {}

  __device__ void begin(Sum (&sums)[kColumns / 2], Corner) { begin_at_zero(sums); }

  __device__ void take(const Sum (&sums)[kColumns / 2], Corner corner) {
    const auto park = [&](int first_column) {
      __syncwarp();
#pragma unroll
      for (int column = 0; column < kColumns; column += kPartColumns) {
        // Registers cannot be indexed, so each part has its own stores.
        if (column == first_column)
          staging_.template park<kPartColumns / 2>(sums + column / 2, 0, 0, lane_index());
      }
      __syncwarp();
    };
    const int my_column = 4 * fragment_column();
    const bool is_aligned = gemm_.has_aligned_outputs();
#pragma unroll 1
    for (int column = 0; column < kColumns; column += kPartColumns) {
      if (!is_aligned) {
        park(column);
        staging_.write(gemm_, corner.moved(0, column), {lane_index(), kWarpLanes});
        continue;
      }
      const Corner mine = corner.moved(fragment_row(), column + my_column);
      const OutputRun<8> upper(gemm_, mine), lower(gemm_, mine.moved(8, 0));
      park(column);
      upper.write(gemm_, staging_.template run<8>(fragment_row(), my_column));
      lower.write(gemm_, staging_.template run<8>(fragment_row() + 8, my_column));
    }
  }

  __device__ void advance() {}
  __device__ void finish() {}

 private:
  const Gemm& gemm_;
  Staging& staging_;
};

}  // namespace treadle::cuda::hopper
