// A warp's softmax over the tiles of keys that it is dealt in decoding. A tile goes from the cache straight
// to registers, 16 bytes at a time, so the loop needs neither shared memory nor barriers.
#pragma once

#include <treadle/kernels/cuda/attention/paged_plan.hpp>
#include <treadle/kernels/cuda/attention/scores.cuh>

namespace treadle::cuda::attention::decode {

/// A prepared head in shared memory. The padding keeps neighbouring heads in different banks.
template <class T, int kDims>
struct alignas(kVectorBytes) StagedHead {
  T values[kDims + 4 * kVectorBytes / sizeof(T)];

  __device__ uint4 piece(int dim) const { return *reinterpret_cast<const uint4*>(values + dim); }
};

/// Scales products of queries and keys into powers of two, and caps them.
template <int kCount>
__device__ inline void scale_scores(float (&scores)[kCount], const kernels::AttentionArgs& args) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) scores[i] *= args.scale * kLog2E;
  if (args.soft_cap == 0) return;
#pragma unroll
  for (int i = 0; i < kCount; ++i) scores[i] = soft_capped(scores[i], args.soft_cap * kLog2E);
}

/// Transposes an 8 by 8 fragment of 16-bit values.
__device__ inline uint32_t transposed(uint32_t pair) {
#if defined(__CUDACC__)
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
#else
  const auto from_row = [&](int row) {
    return __shfl_sync(0xFFFFFFFF, pair, 4 * row + fragment_row() / 2) >> fragment_row() % 2 * 16 & 0xFFFF;
  };
  const uint32_t first = from_row(fragment_column());
  return first | from_row(fragment_column() + 1) << 16;
#endif
}

/// On tensor cores, for up to eight query heads at once. Both products are transposed, so that the heads are
/// mma's eight columns and none of its rows is wasted. Lanes hold dimensions in a different order than mma
/// numbers them, but in the same order for both operands.
template <class T, int kDims>
class WarpAttention {
 public:
  static constexpr int kKeys = kDims == 64 ? 32 : 16;

  /// These call `visit(register, key in the tile, first dimension)`.
  template <class Visit>
  __device__ void for_each_key_piece(Visit visit) {
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
#pragma unroll
      for (int j = 0; j < kDims / 32; ++j)
        visit(keys_[i][j], 8 * i + fragment_row(), 32 * j + 4 * fragment_column());
    }
  }
  template <class Visit>
  __device__ void for_each_value_piece(Visit visit) {
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
#pragma unroll
      for (int j = 0; j < kDims / 64; ++j)
        visit(values_[i][j], i / 2 * 8 + fragment_column() + i % 2, 64 * j + 8 * fragment_row());
    }
  }

  /// Turns the tile's keys into weights, which frees their registers.
  template <class Sees>
  __device__ void weigh(const StagedHead<T, kDims>* queries, int heads, const kernels::AttentionArgs& args,
                        Sees sees) {
    constexpr int kScores = kKeys / 4;
    float scores[kScores] = {}, more[kScores] = {};  // two chains of products
#pragma unroll
    for (int j = 0; j < kDims / 32; ++j) {
      const uint4 query = queries[min(fragment_row(), heads - 1)].piece(32 * j + 4 * fragment_column());
#pragma unroll
      for (int i = 0; i < kKeys / 8; i += 2) {
        const uint4 upper = keys_[i][j], lower = keys_[i + 1][j];
        multiply_accumulate<T>(scores + 2 * i, {upper.x, lower.x, upper.y, lower.y}, query.x, query.y);
        multiply_accumulate<T>(more + 2 * i, {upper.z, lower.z, upper.w, lower.w}, query.z, query.w);
      }
    }
#pragma unroll
    for (int i = 0; i < kScores; ++i) scores[i] += more[i];
    scale_scores(scores, args);
#pragma unroll
    for (int head = 0; head < 2; ++head) {
      float largest = largest_[head];
#pragma unroll
      for (int i = head; i < kScores; i += 2) {
        if (!sees(i / 2 * 8 + fragment_row())) scores[i] = -INFINITY;
        largest = max(largest, scores[i]);
      }
      largest = reduce_lanes<kWarpLanes, 4>(largest, Max());
      const float shrink = power_of_two(largest_[head] - largest);
      largest_[head] = largest;
      totals_[head] *= shrink;
#pragma unroll
      for (int i = head; i < kScores; i += 2) totals_[head] += scores[i] = power_of_two(scores[i] - largest);
#pragma unroll
      for (int i = head; i < kDims / 4; i += 2) sums_[i] *= shrink;
    }
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i)
      weights_[i] = transposed(pack_pair<T>(scores[2 * i], scores[2 * i + 1]));
  }

  __device__ void add_values() {
#pragma unroll
    for (int i = 0; i < kKeys / 4; i += 4) {
#pragma unroll
      for (int j = 0; j < kDims / 64; ++j) {
        // A word has two dimensions of one key, where mma wants one dimension of two.
        const auto add = [&](int word, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
          const uint4 values = {__byte_perm(a, b, 0x5410), __byte_perm(a, b, 0x7632),
                                __byte_perm(c, d, 0x5410), __byte_perm(c, d, 0x7632)};
          multiply_accumulate<T>(sums_ + 16 * j + 4 * word, values, weights_[i / 2], weights_[i / 2 + 1]);
        };
        const uint4 a = values_[i][j], b = values_[i + 1][j], c = values_[i + 2][j], d = values_[i + 3][j];
        add(0, a.x, b.x, c.x, d.x), add(1, a.y, b.y, c.y, d.y);
        add(2, a.z, b.z, c.z, d.z), add(3, a.w, b.w, c.w, d.w);
      }
    }
  }

  /// Stores a part for each head, kMostParts apart.
  __device__ void store(float* parts, int heads) const {
    const float totals[] = {reduce_lanes<kWarpLanes, 4>(totals_[0], Sum()),
                            reduce_lanes<kWarpLanes, 4>(totals_[1], Sum())};
#pragma unroll
    for (int head = 0; head < 2; ++head) {
      if (fragment_column() + head >= heads) continue;
      float* part = parts + (fragment_column() + head) * kMostParts * part_floats(kDims);
#pragma unroll
      for (int i = head; i < kDims / 4; i += 8) {
        *reinterpret_cast<float4*>(part + i / 16 * 64 + 8 * fragment_row() + i % 16 / 8 * 4) = {
            sums_[i], sums_[i + 2], sums_[i + 4], sums_[i + 6]};
      }
      if (fragment_row() == 0) *reinterpret_cast<float2*>(part + kDims) = {largest_[head], totals[head]};
    }
  }

 private:
  uint4 keys_[kKeys / 8][kDims / 32];
  uint4 values_[kKeys / 4][kDims / 64];
  uint32_t weights_[kKeys / 8];
  float sums_[kDims / 4] = {};  // the lane's two heads alternate
  float largest_[2] = {kLowestScore, kLowestScore};
  float totals_[2] = {};
};

/// The same in plain f32 arithmetic, for one head. A team of lanes shares a key, eight dimensions to each.
template <int kDims>
class WarpAttention<float, kDims> {
  static constexpr int kTeamLanes = kDims / 8;
  static constexpr int kTeamKeys = 4;

 public:
  static constexpr int kKeys = kWarpLanes / kTeamLanes * kTeamKeys;

  template <class Visit>
  __device__ void for_each_key_piece(Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kTeamKeys; ++i) visit(keys_[i / 2][i % 2], key_of(i / 2), dim_of(i % 2));
  }
  template <class Visit>
  __device__ void for_each_value_piece(Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kTeamKeys; ++i) visit(values_[i / 2][i % 2], key_of(i / 2), dim_of(i % 2));
  }

  template <class Sees>
  __device__ void weigh(const StagedHead<float, kDims>* query, int, const kernels::AttentionArgs& args,
                        Sees sees) {
    const uint4 pieces[] = {query->piece(dim_of(0)), query->piece(dim_of(1))};
#pragma unroll
    for (int i = 0; i < kTeamKeys; ++i) {
      float score = 0;
#pragma unroll
      for (int d = 0; d < 8; ++d) score += at(pieces, d) * at(keys_[i], d);
      weights_[i] = reduce_lanes<kTeamLanes>(score, Sum());
    }
    scale_scores(weights_, args);
    float largest = largest_;
#pragma unroll
    for (int i = 0; i < kTeamKeys; ++i) {
      if (!sees(key_of(i))) weights_[i] = -INFINITY;
      largest = max(largest, weights_[i]);
    }
    largest = reduce_lanes<kWarpLanes, kTeamLanes>(largest, Max());
    const float shrink = power_of_two(largest_ - largest);
    largest_ = largest;
    total_ *= shrink;
#pragma unroll
    for (int i = 0; i < kTeamKeys; ++i) total_ += weights_[i] = power_of_two(weights_[i] - largest);
#pragma unroll
    for (int d = 0; d < 8; ++d) sums_[d] *= shrink;
  }

  __device__ void add_values() {
#pragma unroll
    for (int i = 0; i < 8 * kTeamKeys; ++i) sums_[i % 8] += weights_[i / 8] * at(values_[i / 8], i % 8);
  }

  __device__ void store(float* part, int) const {
    const float total = reduce_lanes<kWarpLanes, kTeamLanes>(total_, Sum());
#pragma unroll
    for (int d = 0; d < 8; ++d) {
      const float sum = reduce_lanes<kWarpLanes, kTeamLanes>(sums_[d], Sum());
      if (lane_index() < kTeamLanes) part[dim_of(d / 4) + d % 4] = sum;
    }
    if (lane_index() == 0) *reinterpret_cast<float2*>(part + kDims) = {largest_, total};
  }

 private:
  __device__ static int key_of(int i) { return lane_index() / kTeamLanes * kTeamKeys + i; }
  __device__ static int dim_of(int piece) { return piece * (kDims / 2) + lane_index() % kTeamLanes * 4; }
  __device__ static float at(const uint4 (&pieces)[2], int d) {
    return element_of<float>(pieces[d / 4], d % 4);
  }

  uint4 keys_[kTeamKeys][2];
  uint4 values_[kTeamKeys][2];
  float weights_[kTeamKeys];
  float sums_[8] = {};
  float largest_ = kLowestScore;
  float total_ = 0;
};

}  // namespace treadle::cuda::attention::decode
