// The writer for aligned f32 results that need no more than a bias and an f32 residual. The residual, or as
// much of it as the registers hold, arrives while the tile is multiplied.
#pragma once

#include <treadle/kernels/cuda/gemm/writer.cuh>

namespace treadle::cuda::hopper {

template <int kColumns>
class AddingWriter {
 public:
  struct Staging {};

  __device__ AddingWriter(const Gemm& gemm, Staging&) : gemm_(gemm) {}

  __device__ void begin(float (&sums)[kColumns / 2], Corner corner) {
    begin_at_bias(gemm_, corner, sums);
    const Quads quads(gemm_, corner);
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      if (i < kHeld) residual_[i] = residual(quads, i);
      if (i >= kHeld && has_residual(quads, i)) prefetch_to_l2(quads.in(gemm_.residual, i));
    }
  }

  __device__ void take(const float (&sums)[kColumns / 2], Corner corner) {
    const Quads quads(gemm_, corner);
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const float4 y = quad_of(sums, i), addend = residual_[i % kHeld];
      if (i + kHeld < kQuads) residual_[i % kHeld] = residual(quads, i + kHeld);
      if (quads.has(i))
        *quads.in(gemm_.out, i) = {y.x + addend.x, y.y + addend.y, y.z + addend.z, y.w + addend.w};
    }
  }

  __device__ void advance() {}
  __device__ void finish() {}

 private:
  static constexpr int kQuads = kColumns / 8, kHeld = std::min(kQuads, 16);

  /// Neighbouring lanes trade sums, so that each has a quad of four neighbours for every 16 columns of its
  /// two rows.
  __device__ static float4 quad_of(const float* sums, int i) {
    const float *left = sums + i / 2 * 8 + i % 2 * 2, *right = left + 4;
    const bool is_odd = lane_index() % 2 == 1;
    const float traded[] = {__shfl_xor_sync(0xFFFFFFFF, is_odd ? left[0] : right[0], 1),
                            __shfl_xor_sync(0xFFFFFFFF, is_odd ? left[1] : right[1], 1)};
    return {is_odd ? traded[0] : left[0], is_odd ? traded[1] : left[1], is_odd ? right[0] : traded[0],
            is_odd ? right[1] : traded[1]};
  }

  /// Where a lane's quads lie in the result.
  struct Quads {
    __device__ Quads(const Gemm& gemm, Corner corner) {
      const Corner first = corner.moved(fragment_row(), lane_index() % 2 * 8 + lane_index() % 4 / 2 * 4);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        offsets[half] = (first.matrix * gemm.rows + first.row + 8 * half) * gemm.columns + first.column;
        columns_left[half] =
            first.row + 8 * half < gemm.rows ? static_cast<int>(gemm.columns) - first.column : 0;
      }
    }
    __device__ bool has(int i) const { return i / 2 * 16 < columns_left[i % 2]; }
    __device__ float4* in(const kernels::Buffer& array, int i) const {
      return reinterpret_cast<float4*>(static_cast<float*>(array.data) + offsets[i % 2] + i / 2 * 16);
    }

    int64_t offsets[2];
    int columns_left[2];
  };

  __device__ bool has_residual(const Quads& quads, int i) const {
    return gemm_.residual.data != nullptr && quads.has(i);
  }
  __device__ float4 residual(const Quads& quads, int i) const {
    return has_residual(quads, i) ? *quads.in(gemm_.residual, i) : float4{};
  }

  const Gemm& gemm_;
  float4 residual_[kHeld];
};

}  // namespace treadle::cuda::hopper
