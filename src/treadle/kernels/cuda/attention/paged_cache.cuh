// What the paged kernels share: preparing a head, and the cache, whose tiles here are row-major
// [position, padded head size].
#pragma once

#include <treadle/kernels/cuda/attention/paged_plan.hpp>
#include <treadle/kernels/cuda/attention/scores.cuh>
#include <treadle/kernels/cuda/launch.cuh>

namespace treadle::cuda::attention {

using kernels::AttentionArgs;
using kernels::kPageTokens;

/// Stores four values as one aligned vector.
template <class T>
__device__ inline void store_four(T* to, const float* x) {
  if constexpr (std::is_same_v<T, float>) {
    *reinterpret_cast<float4*>(to) = {x[0], x[1], x[2], x[3]};
  } else {
    *reinterpret_cast<uint2*>(to) = {pack_pair<T>(x[0], x[1]), pack_pair<T>(x[2], x[3])};
  }
}

/// A head's size on chip, and whether the real one is that, as in most models. Such heads are moved as
/// vectors and without bounds, which is much of the work that decoding waits for.
template <int kPadded, bool kIsExact>
struct HeadShape {
  static constexpr int kDims = kPadded;
  static constexpr bool kExact = kIsExact;

  __device__ static int size(const AttentionArgs& args) { return kExact ? kDims : args.cache.head_size; }
};

/// Calls `run(shape)`.
template <class Run>
void visit_shape(const AttentionArgs& args, Run run) {
  if (!is_exact(args)) return run(HeadShape<kernels::kMaxHeadSize, false>());
  if (args.cache.head_size == 64) return run(HeadShape<64, true>());
  if (args.cache.head_size == 128) return run(HeadShape<128, true>());
  run(HeadShape<256, true>());
}

/// A lane's share of one head of a row of the input. Heads are numbered through queries, keys, then values;
/// the first two kinds are normalised and rotated. The lane has four dimensions of the head's first half, and
/// the four of its second half that they turn with.
template <class Shape>
class HeadShare {
 public:
  static constexpr int kLanes = Shape::kDims / 8;

  /// By whole warps, in which every kLanes take one head. It waits for the kernel's inputs as late as it can,
  /// and then has all its loads in flight together.
  __device__ HeadShare(const AttentionArgs& args, int row, int head)
      : half_(Shape::size(args) / 2), first_(lane_index() % kLanes * 4) {
    const int size = Shape::size(args);
    const int64_t start = (int64_t{row} * (args.heads + 2 * args.cache.kv_heads) + head) * size;
    const char* input =
        static_cast<const char*>(args.qkv.data) + (start << (args.qkv.dtype == DType::f32 ? 2 : 1));
    const float* weight = args.norm_weight(head);
    const bool turns = args.rotary_table != nullptr && head < args.heads + args.cache.kv_heads;
    const float* rotation = args.rotary_table + (turns ? int64_t{row} * size : 0);
    float weights[8] = {1, 1, 1, 1, 1, 1, 1, 1}, rotations[8] = {};
    if (weight != nullptr) load(weights, weight);
    wait_for_inputs();
    if (turns) load(rotations, rotation);
    if (args.qkv.dtype == DType::bf16) {
      load(values_, reinterpret_cast<const BFloat16*>(input));
    } else if (args.qkv.dtype == DType::f16) {
      load(values_, reinterpret_cast<const Float16*>(input));
    } else {
      load(values_, reinterpret_cast<const float*>(input));
    }

    if (args.norms.query_weight != nullptr) {
      float squares = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) squares += values_[i] * values_[i];
      const float mean = __fdividef(reduce_lanes<kLanes>(squares, Sum()), static_cast<float>(size));
      const float factor = weight != nullptr ? rsqrtf(mean + args.norms.epsilon) : 1;
#pragma unroll
      for (int i = 0; i < 8; ++i) values_[i] = values_[i] * weights[i] * factor;
    }
    if (!turns) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float x = values_[i], y = values_[4 + i], cosine = rotations[i], sine = rotations[4 + i];
      values_[i] = x * cosine - y * sine;
      values_[4 + i] = y * cosine + x * sine;
    }
  }

  /// Stores the head, and zeros after it as far as `dims`.
  template <class T>
  __device__ void store(T* to, int dims) const {
    if constexpr (Shape::kExact) {
      store_four(to + dim_of(0), values_), store_four(to + dim_of(4), values_ + 4);
    } else if (2 * first_ < dims) {
#pragma unroll
      for (int i = 0; i < 8; ++i) to[has(i) ? dim_of(i) : 2 * first_ + i % 4 * 2 + i / 4] = T(values_[i]);
    }
  }

 private:
  __device__ bool has(int i) const { return first_ + i % 4 < half_; }
  __device__ int dim_of(int i) const { return i / 4 * half_ + first_ + i % 4; }

  template <class T>
  __device__ void load(float (&to)[8], const T* from) const {
    if constexpr (Shape::kExact) {
      using Four = std::conditional_t<sizeof(T) == 4, uint4, uint2>;
#pragma unroll
      for (int i = 0; i < 8; i += 4) {
        const Four four = *reinterpret_cast<const Four*>(from + dim_of(i));
        uint4 vector = {four.x, four.y, 0, 0};
        if constexpr (sizeof(T) == 4) vector = four;
#pragma unroll
        for (int j = 0; j < 4; ++j) to[i + j] = element_of<T>(vector, j);
      }
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) to[i] = has(i) ? static_cast<float>(from[dim_of(i)]) : 0;
    }
  }

  int half_;
  int first_;
  float values_[8];
};

/// One sequence's keys for one layer and head. A position's value is `tile_elements()` after its key.
template <class T>
class KeyRows {
 public:
  __device__ KeyRows(const AttentionArgs& args, int page_start, int kv_head)
      : pages_(args.pages + page_start),
        offset_(args.cache.keys_offset(args.layer, kv_head)),
        stride_(args.cache.padded_head_size()) {}

  __device__ T* operator[](unsigned position) const {
    return static_cast<T*>(pages_[position / kPageTokens]) + (offset_ + position % kPageTokens * stride_);
  }

 private:
  void* const* pages_;
  unsigned offset_;
  unsigned stride_;
};

/// Stores every row's keys and values in the cache, and if they are wanted, its prepared queries as
/// [rows, heads, padded head size]. The grid is (rows, blocks of heads).
template <class T, class Shape>
__global__ void append_kernel(const __grid_constant__ AttentionArgs args, T* queries) {
  wait_for_inputs();
  release_next_kernel();  // after the wait, so that the next may read the batch's description before its own
  const int row = blockIdx.x;
  const int size = args.cache.padded_head_size(), kv_heads = args.cache.kv_heads;
  const int heads = args.heads + 2 * kv_heads;
  const int head = (blockIdx.y * blockDim.x + threadIdx.x) / HeadShare<Shape>::kLanes;
  const int page_start = args.page_starts[row];
  T* to = nullptr;
  if (head < args.heads) {
    if (queries != nullptr) to = queries + (int64_t{row} * args.heads + head) * size;
  } else if (head < heads && page_start >= 0) {
    const int is_value = head >= args.heads + kv_heads ? 1 : 0;
    to = KeyRows<T>(args, page_start, head - args.heads - is_value * kv_heads)[args.positions[row]] +
         is_value * args.cache.tile_elements();
  }
  const HeadShare<Shape> share(args, row, min(head, heads - 1));
  if (to != nullptr) share.store(to, size);
}

template <class T>
void append(const AttentionArgs& args, T* queries, const Queue& queue) {
  visit_shape(args, [&]<class Shape>(Shape) {
    constexpr int kThreads = 256;
    const int lanes = (args.heads + 2 * args.cache.kv_heads) * HeadShare<Shape>::kLanes;
    const dim3 blocks(args.rows, ceil_div(lanes, kThreads));
    launch(queue, append_kernel<T, Shape>, {blocks, kThreads}, args, queries);
  });
}

}  // namespace treadle::cuda::attention
