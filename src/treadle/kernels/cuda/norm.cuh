// LayerNorm and RMSNorm, with each row read once and kept on chip.
#pragma once

#include <treadle/kernels/cuda/rows.cuh>
#include <treadle/kernels/cuda/short_norm.cuh>
#include <treadle/kernels/cuda/statistics.cuh>
#include <treadle/kernels/row_args.hpp>

namespace treadle::cuda {

struct RowStatistics {
  float mean;
  float scale;

  __device__ float standardize(float value) const { return (value - mean) * scale; }
};

/// Of this thread's share of the first array that is held. Without `centered` they are taken about zero.
template <class Held>
__device__ inline RunningMoments own_moments(const Held& held, bool centered) {
  RunningMoments moments;
  if (centered) {
    held.for_each([&](auto span, auto x, auto...) { moments.add(span, x); });
  } else {
    held.for_each([&](auto, auto x, auto...) {
#pragma unroll
      for (const float value : x) moments.squares += value * value;
    });
  }
  return moments;
}

__device__ inline RowStatistics statistics_from(const RunningMoments& row, const kernels::RowNormArgs& args) {
  return {row.mean, rsqrtf(__fdividef(row.squares, static_cast<float>(args.width)) + args.epsilon)};
}

/// One pack of the weight and of the bias, with both loads in flight together.
template <class Weight, int kCount>
struct Affine {
  __device__ Affine(const kernels::RowNormArgs& args, Span<kCount> span) {
    if (args.weight.data != nullptr)
      weight = span.of_columns().load(static_cast<const Weight*>(args.weight.data));
    if (args.bias.data != nullptr) bias = span.of_columns().load(static_cast<const Weight*>(args.bias.data));
  }
  __device__ float apply(int i, float x) const {
    return x * static_cast<float>(weight.at(i)) + static_cast<float>(bias.at(i));
  }

  Pack<Weight, kCount> weight = Pack<Weight, kCount>::of([](int) { return 1.0F; });
  Pack<Weight, kCount> bias = {};
};

template <class T, class Weight, class Out>
__global__ void __launch_bounds__(1024, 1)
    norm_kernel(const __grid_constant__ kernels::RowNormArgs args, const __grid_constant__ RowGrid grid) {
  using Factors = Affine<Weight, kPackSize<T>>;
  Team team(grid);
  const Row<T> row(grid);
  release_next_kernel();
  if (row.index == 0 && row.first.exists()) {  // in decoding, nothing else has brought the weights to L2
    for (const void* vector : {args.weight.data, args.bias.data}) {
      if (vector != nullptr) prefetch_to_l2(static_cast<const Weight*>(vector) + row.first.column);
    }
  }
  wait_for_inputs();

  const HeldRow<T> held(grid, row, {row.in(args.x)});
  RunningMoments moments = own_moments(held, args.centered);
  // Wide rows' factors come from L2, so they are fetched a turn ahead, where there are registers for that.
  constexpr bool kLooksAhead = sizeof(Weight) == sizeof(T);
  Factors ahead(args, kLooksAhead ? row.first : Span<kPackSize<T>>{});
  if (args.centered) {
    moments = team.reduce(moments);
  } else {
    moments.squares = team.reduce(Sums<1>{{moments.squares}}).values[0];
  }
  const RowStatistics statistics = statistics_from(moments, args);

  held.for_each([&](auto span, auto x) {
    const Factors factors = kLooksAhead ? ahead : Factors(args, span);
    if (kLooksAhead) ahead = Factors(args, {span.column + row.step, span.width, span.is_aligned});
#pragma unroll
    for (int i = 0; i < kPackSize<T>; ++i) x[i] = factors.apply(i, statistics.standardize(x[i]));
    if (args.residual.data != nullptr) {
      const auto residual = span.load(row.in(args.residual)).widen();
#pragma unroll
      for (int i = 0; i < kPackSize<T>; ++i) x[i] += residual[i];
    }
    span.store(row.template in<Out>(args.out), [&](int i) { return x[i]; });
  });
}

/// That of the weight and the bias.
inline DType factor_dtype(const char* kernel, const kernels::RowNormArgs& args) {
  const DType dtype = (args.weight.data != nullptr ? args.weight
                       : args.bias.data != nullptr ? args.bias
                                                   : args.x)
                          .dtype;
  expect((dtype == DType::f32 || dtype == args.x.dtype) &&
             (args.bias.data == nullptr || args.bias.dtype == dtype),
         kernel, "the weight and the bias must both be in f32, or both in x's dtype");
  return dtype;
}

inline void norm_rows(const kernels::RowNormArgs& args, const Queue& queue) {
  const bool has_f32_factors = factor_dtype("norm", args) == DType::f32;
  if (!has_elements("norm", args.rows, args.width)) return;
  visit_shared_dtype(
      "norm", {args.x, args.residual.data != nullptr ? args.residual : args.x}, [&]<class T>(T) {
        const RowGrid grid = {
            plan_rows({args.rows, args.width, kPackSize<T>}, queue.gpu),
            are_aligned(args.x.data, args.out.data, args.weight.data, args.bias.data, args.residual.data)};
        const auto run = [&](auto* kernel) { launch(queue, kernel, grid.geometry(), args, grid); };
        if constexpr (std::is_same_v<T, float>) {
          visit_shared_dtype("norm", {args.out}, [&]<class Out>(Out) { run(norm_kernel<T, T, Out>); });
        } else {
          expect(args.out.dtype == args.x.dtype, "norm", "only f32 rows can change their dtype");
          run(has_f32_factors ? norm_kernel<T, float, T> : norm_kernel<T, T, T>);
        }
      });
}

/// From the description that the CPU shares.
inline void normalize(const kernels::NormArgs& args, const Queue& queue) {
  if (short_norm::suits(args)) return short_norm::run(args, queue);
  const auto floats = [](const float* data) { return Buffer{const_cast<float*>(data)}; };
  norm_rows({args.x, args.out, args.rows, args.width, args.norm.epsilon, args.norm.centered,
             floats(args.norm.weight), floats(args.norm.bias), floats(args.residual)},
            queue);
}

}  // namespace treadle::cuda
