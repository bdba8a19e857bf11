// QK-norm and RoPE in one pass, and their gradient in another. A group of lanes takes all the heads of a row,
// so it reads the row's angles once and sums the norms' gradients in registers.
#pragma once

#include <treadle/kernels/cuda/packs.cuh>
#include <treadle/kernels/cuda/reduce.cuh>
#include <treadle/kernels/training_args.hpp>

namespace treadle::cuda {
namespace turning {

inline constexpr int kThreads = 128;
inline constexpr int kPairs = 4;  // for each lane: 32 of them cover the largest head

/// A lane's share of a head: some neighbours in its first half, then their partners in the second.
using Share = Floats<2 * kPairs>;

struct Lane {
  __device__ Lane(const kernels::TurnHeadsArgs& args, int lanes, bool is_aligned)
      : row(min(first_item() / lanes, args.rows - 1)),
        lanes(lanes),
        half(args.head_size / 2),
        span{static_cast<int>(threadIdx.x) % lanes * kPairs, first_item() / lanes < args.rows ? half : 0,
             is_aligned} {}

  template <class T>
  __device__ Share load(const T* head) const {
    const auto first = span.load(head).widen(), second = span.load(head + half).widen();
    Share share;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) share[i] = first[i], share[kPairs + i] = second[i];
    return share;
  }

  template <class T>
  __device__ void store(T* head, const Share& share) const {
    if (!span.exists()) return;
    span.store(head, [&](int i) { return share[i]; });
    span.store(head + half, [&](int i) { return share[kPairs + i]; });
  }

  __device__ float mean_product(const Share& a, const Share& b) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) sum += a[i] * b[i];
    return __fdividef(reduce_group(sum, Sum(), lanes), static_cast<float>(2 * half));
  }

  int64_t row;
  int lanes;
  int half;
  Span<kPairs> span;  // empty past the last row
};

__device__ inline void rotate(Share& x, const Share& angles, float direction) {
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const float a = x[i], b = x[kPairs + i], cosine = angles[i], sine = direction * angles[kPairs + i];
    x[i] = a * cosine - b * sine;
    x[kPairs + i] = b * cosine + a * sine;
  }
}

/// The grid's second index picks the queries or the keys.
template <class T, bool kIsGradient>
__global__ void __launch_bounds__(kThreads)
    kernel(const kernels::TurnHeadsArgs args, float* weight_grads, int lanes, bool is_aligned) {
  const Lane lane(args, lanes, is_aligned);
  const bool of_keys = blockIdx.y == 1;
  const int size = args.head_size, first = of_keys ? args.heads * size : 0;
  const T* x = static_cast<const T*>(args.qkv.data) + lane.row * args.qkv_width() + first;
  T* out =
      static_cast<T*>(args.out.data) + lane.row * (kIsGradient ? args.qkv_width() : args.out_width()) + first;
  const float* norm = of_keys ? args.norms.key_weight : args.norms.query_weight;
  const bool rotates = args.rotary_table != nullptr, normalizes = norm != nullptr;
  begin_kernel();
  const Share angles = rotates ? lane.load(args.rotary_table + lane.row * size) : Share{};
  const Share weight = normalizes ? lane.load(norm) : Share{};
  Share sums = {};
  for (int left = of_keys ? args.kv_heads : args.heads; left > 0; --left, x += size, out += size) {
    Share head = lane.load(kIsGradient ? out : x);
    if constexpr (kIsGradient) {
      Share unit = normalizes ? lane.load(x) : Share{};
      if (rotates) rotate(head, angles, -1);
      if (normalizes) {
        const float factor = rsqrtf(lane.mean_product(unit, unit) + args.norms.epsilon);
#pragma unroll
        for (int i = 0; i < 2 * kPairs; ++i)
          unit[i] *= factor, sums[i] += head[i] * unit[i], head[i] *= weight[i];
        const float slope = lane.mean_product(head, unit);
#pragma unroll
        for (int i = 0; i < 2 * kPairs; ++i) head[i] = (head[i] - slope * unit[i]) * factor;
      }
    } else {
      if (normalizes) {
        const float factor = rsqrtf(lane.mean_product(head, head) + args.norms.epsilon);
#pragma unroll
        for (int i = 0; i < 2 * kPairs; ++i) head[i] *= factor * weight[i];
      }
      if (rotates) rotate(head, angles, 1);
    }
    lane.store(out, head);
  }
  if (kIsGradient && weight_grads != nullptr)
    lane.store(weight_grads + (2 * lane.row + of_keys) * size, sums);
}

template <bool kIsGradient>
void run(const kernels::TurnHeadsArgs& args, float* weight_grads, const Queue& queue) {
  expect(args.head_size > 0 && args.head_size % 2 == 0 && args.head_size <= 2 * kPairs * kWarpLanes,
         "turn_heads", "the head size must be even and at most 256");
  if (args.rows == 0) return;
  const auto lanes = static_cast<int>(std::bit_ceil<unsigned>(ceil_div(args.head_size, 2 * kPairs)));
  const bool is_aligned = args.head_size % (2 * kPairs) == 0 &&
                          are_aligned(args.qkv.data, args.out.data, args.rotary_table,
                                      args.norms.query_weight, args.norms.key_weight, weight_grads);
  kernels::visit_training_dtype(args.qkv.dtype, [&]<class T>(T) {
    launch(queue, kernel<T, kIsGradient>, {dim3(ceil_div(args.rows * lanes, kThreads), 2), kThreads}, args,
           weight_grads, lanes, is_aligned);
  });
}

}  // namespace turning

inline void turn_heads(const kernels::TurnHeadsArgs& args, const Queue& queue) {
  turning::run<false>(args, nullptr, queue);
}

inline void turn_heads_gradient(const kernels::TurnHeadsGradientArgs& args, const Queue& queue) {
  turning::run<true>(args.forward, args.weight_grads, queue);
}

}  // namespace treadle::cuda
