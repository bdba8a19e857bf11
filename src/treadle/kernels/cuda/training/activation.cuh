// An MLP's activation, gated or not, and its gradient.
#pragma once

#include <treadle/kernels/cuda/exponential.cuh>
#include <treadle/kernels/cuda/packs.cuh>
#include <treadle/kernels/math/scalar.hpp>
#include <treadle/kernels/training_args.hpp>

namespace treadle::cuda {
namespace activating {

/// A float whose exponential and quotient are the hardware's. They are good to a few units in the last place,
/// which rounding to bf16 hides, and the exact ones would take longer than the memory does.
struct Quick {
  __device__ explicit Quick(auto number) : value(static_cast<float>(number)) {}
  __device__ explicit operator float() const { return value; }

  float value;
};

__device__ inline Quick operator-(Quick a) { return Quick(-a.value); }
__device__ inline Quick operator+(Quick a, Quick b) { return Quick(a.value + b.value); }
__device__ inline Quick operator-(Quick a, Quick b) { return Quick(a.value - b.value); }
__device__ inline Quick operator*(Quick a, Quick b) { return Quick(a.value * b.value); }
__device__ inline Quick operator/(Quick a, Quick b) { return Quick(__fdividef(a.value, b.value)); }
__device__ inline bool operator<(Quick a, Quick b) { return a.value < b.value; }
__device__ inline bool operator<=(Quick a, Quick b) { return a.value <= b.value; }
__device__ inline Quick exp(Quick x) { return Quick(power_of_two(x.value * std::numbers::log2e_v<float>)); }
__device__ inline Quick erf(Quick x) { return Quick(erff(x.value)); }

inline constexpr int kThreads = 128;
inline constexpr int kRows = 2;  // that a thread has in flight

/// A block takes a stretch of `block_rows` rows.
template <class T, class V, class Formula, bool kIsGradient>
__global__ void __launch_bounds__(kThreads) kernel(const kernels::ActivationArgs args, unsigned stretches,
                                                   int block_rows, bool is_aligned, Direction direction) {
  constexpr int kCount = kPackSize<T>;
  const auto block = static_cast<unsigned>(direction.block());
  const int64_t band = block / stretches, width = args.width, pitch = args.input_width();
  const int64_t end = min((band + 1) * block_rows, args.rows);
  const Span<kCount> span = {static_cast<int>(block % stretches * kThreads + threadIdx.x) * kCount,
                             static_cast<int>(width), is_aligned};
  begin_kernel();
  if (!span.exists()) return;
  Floats<kCount> sums = {};
#pragma unroll 1
  for (int64_t top = band * block_rows; top < end; top += kRows) {
    Pack<T> inputs[kRows], values[kRows] = {}, grads[kRows] = {};
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int64_t row = min(top + r, end - 1);
      inputs[r] = span.load(static_cast<const T*>(args.x.data) + row * pitch);
      if (args.gated) values[r] = span.load(static_cast<const T*>(args.x.data) + row * pitch + width);
      if (kIsGradient) grads[r] = span.load(static_cast<const T*>(args.grad.data) + row * width);
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (top + r >= end) break;
      T* out = static_cast<T*>(args.out.data) + (top + r) * (kIsGradient ? pitch : width);
      const auto x = inputs[r].widen(), value = values[r].widen(), grad = grads[r].widen();
      const auto activated = [&](int i) { return static_cast<float>(Formula::value(V(x[i]))); };
      const auto gate = [&](int i, float y) { return args.gated ? y * value[i] : y; };
      if constexpr (kIsGradient) {
        const scalar::Evaluator<V, Formula, 0> gradient;
        span.store(out, [&](int i) {
          const auto of_x = static_cast<float>(gradient(V(gate(i, grad[i])), V(x[i]), V(x[i])));
          sums[i] += of_x;
          return of_x;
        });
        if (args.gated) span.store(out + width, [&](int i) { return grad[i] * activated(i); });
      } else {
        span.store(out, [&](int i) { return gate(i, activated(i)); });
      }
    }
  }
  if (kIsGradient && args.sums != nullptr)
    span.store(args.sums + band * width, [&](int i) { return sums[i]; });
}

}  // namespace activating

inline void activate(const kernels::ActivationArgs& args, const Queue& queue) {
  using namespace activating;
  expect(args.activation != Activation::identity, "activate", "the identity has no kernel");
  if (args.rows == 0 || args.width == 0) return;
  kernels::visit_training_dtype(args.x.dtype, [&]<class T>(T) {
    using V = std::conditional_t<std::is_same_v<T, float>, float, Quick>;
    const int64_t stretches = ceil_div(args.width, kThreads * kPackSize<T>);
    const int block_rows = args.sums != nullptr ? args.kSummedRows : kRows;
    const int64_t blocks = stretches * ceil_div(args.rows, block_rows);
    expect(args.width <= 1 << 30 && blocks <= INT32_MAX, "activate", "the array is too large");
    const bool is_aligned =
        are_aligned(args.x.data, args.grad.data, args.out.data, args.sums) && args.width % kPackSize<T> == 0;
    const auto run = [&]<class Formula>(Formula) {
      if constexpr (scalar::Evaluator<V, Formula, 0>::kExists)
        launch(queue, args.grad.data != nullptr ? kernel<T, V, Formula, true> : kernel<T, V, Formula, false>,
               {static_cast<unsigned>(blocks), kThreads}, args, static_cast<unsigned>(stretches), block_rows,
               is_aligned, Direction::next());
    };
#define TREADLE_ROW(name, Formula, domain) \
  if (args.activation == Activation::name) run(typename scalar::Formulas<V>::Formula());
    TREADLE_FOR_EACH_ACTIVATION(TREADLE_ROW)
#undef TREADLE_ROW
  });
}

}  // namespace treadle::cuda
