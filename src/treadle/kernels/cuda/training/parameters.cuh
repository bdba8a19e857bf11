// The kernels that write to parameters and their gradients: an embedding's gradient, and the optimiser's
// step.
#pragma once

#include <treadle/kernels/cuda/packs.cuh>
#include <treadle/kernels/math/scalar.hpp>
#include <treadle/kernels/training_args.hpp>

namespace treadle::cuda {

/// A block for each sorted index. The one at the start of a run of equal indices adds the whole run, in
/// order.
template <class T>
__global__ void __launch_bounds__(256) add_rows_kernel(const kernels::AddRowsArgs args, bool is_aligned) {
  constexpr int kCount = 4;
  constexpr int kInFlight = 8;  // a frequent token has thousands of rows
  const int64_t first = blockIdx.x;
  begin_kernel();
  const int32_t index = args.indices[first];
  if (first > 0 && args.indices[first - 1] == index) return;
  float* target = args.table + index * args.width;
  for (Span<kCount> span = {static_cast<int>(threadIdx.x) * kCount, static_cast<int>(args.width), is_aligned};
       span.exists(); span.column += static_cast<int>(blockDim.x) * kCount) {
    auto sums = span.load(target).widen();
    for (int64_t step = first; step < args.count && args.indices[step] == index; step += kInFlight) {
      Pack<T, kCount> packs[kInFlight] = {};
#pragma unroll
      for (int r = 0; r < kInFlight; ++r) {
        const int64_t at = min(step + r, args.count - 1), row = args.order[at];
        if (step + r < args.count && args.indices[at] == index)
          packs[r] = span.load(static_cast<const T*>(args.source.data) + row * args.width);
      }
#pragma unroll
      for (int i = 0; i < kInFlight * kCount; ++i)
        sums[i % kCount] += static_cast<float>(packs[i / kCount].at(i % kCount));
    }
    span.store(target, [&](int i) { return sums[i]; });
  }
}

inline void add_rows(const kernels::AddRowsArgs& args, const Queue& queue) {
  expect(args.count <= INT32_MAX && args.width <= 1 << 30, "add_rows", "the array is too large");
  if (args.count == 0) return;
  kernels::visit_training_dtype(args.source.dtype, [&]<class T>(T) {
    launch(queue, add_rows_kernel<T>, {static_cast<unsigned>(args.count), 256}, args,
           are_aligned(args.table, args.source.data) && args.width % 4 == 0);
  });
}

template <int kThreads = 256>
__global__ void __launch_bounds__(kThreads)
    clipped_update_kernel(const kernels::ClippedUpdateArgs args, bool is_aligned) {
  constexpr int kCount = kPackSize<float>;
  const kernels::UpdateArgs& step = args.step;
  const int64_t start = int64_t{blockIdx.x} * kThreads * kCount;
  const Span<kCount> span = {static_cast<int>(threadIdx.x) * kCount,
                             static_cast<int>(min(step.count - start, int64_t{kThreads * kCount})),
                             is_aligned};
  const auto in = [&](const void* array) { return static_cast<float*>(const_cast<void*>(array)) + start; };
  begin_kernel();
  if (!span.exists()) return;
  auto parameter = span.load(in(step.parameter)).widen(), grad = span.load(in(step.grad)).widen();
  auto first = span.load(in(step.first_moment)).widen(), second = span.load(in(step.second_moment)).widen();
  const bool is_finite = args.is_finite();
  const float factor = args.clip_factor();
  span.store(in(step.grad), [](int) { return 0.0F; });
  if (!is_finite) return;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    scalar::update_element(step, parameter[i], factor * grad[i], first[i], second[i]);
  span.store(in(step.parameter), [&](int i) { return parameter[i]; });
  span.store(in(step.first_moment), [&](int i) { return first[i]; });
  span.store(in(step.second_moment), [&](int i) { return second[i]; });
  if (args.rounded != nullptr) span.store(args.rounded + start, [&](int i) { return parameter[i]; });
}

inline void clipped_update(const kernels::ClippedUpdateArgs& args, const Queue& queue) {
  const kernels::UpdateArgs& step = args.step;
  if (step.count == 0) return;
  launch(queue, clipped_update_kernel<>, thread_for_each(ceil_div(step.count, kPackSize<float>)), args,
         are_aligned(step.parameter, step.grad, step.first_moment, step.second_moment, args.rounded));
}

}  // namespace treadle::cuda
