// The norm between a model's products, where all that counts is the time from one's end to the next's start.
// A block takes a row of f32, in code that is short and straight.
#pragma once

#include <treadle/kernels/cuda/packs.cuh>
#include <treadle/kernels/cuda/reduce.cuh>

namespace treadle::cuda::short_norm {

inline constexpr int kMostThreads = 1024;
inline constexpr int kHeldQuads = 2;  // of floats, in each thread

template <class Out>
__global__ void __launch_bounds__(kMostThreads) kernel(const __grid_constant__ kernels::NormArgs args) {
  __shared__ float partials[2][kWarpLanes];
  const int quads = static_cast<int>(args.width) / 4;
  const auto for_each_quad = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kHeldQuads; ++i) {
      if (const int quad = threadIdx.x + i * blockDim.x; quad < quads) visit(i, quad);
    }
  };
  const auto* weights = reinterpret_cast<const float4*>(args.norm.weight);
  const auto* biases = reinterpret_cast<const float4*>(args.norm.bias);
  const auto* row = static_cast<const float4*>(args.x.data) + blockIdx.x * quads;
  auto* out = static_cast<uint2*>(args.out.data) + blockIdx.x * quads;
  const float share = 1 / static_cast<float>(args.width);
  release_next_kernel();
  if (blockIdx.x == 0) {
    for_each_quad([&](int, int quad) {
      prefetch_to_l2(weights + quad);
      if (biases != nullptr) prefetch_to_l2(biases + quad);
    });
  }
  wait_for_inputs();

  float4 x[kHeldQuads], weight[kHeldQuads], bias[kHeldQuads];
  for_each_quad([&](int i, int quad) {
    x[i] = row[quad], weight[i] = weights[quad], bias[i] = biases != nullptr ? biases[quad] : float4{};
  });
  const auto mean_of = [&](int pass, auto term) {
    float sum = 0;
    for_each_quad([&](int i, int) { sum += term(x[i].x) + term(x[i].y) + (term(x[i].z) + term(x[i].w)); });
    return reduce_block(sum, Sum(), partials[pass]) * share;
  };
  // The variance is taken about the mean, in a pass of its own, which keeps its precision when the mean is
  // large.
  const float mean = args.norm.centered ? mean_of(0, [](float value) { return value; }) : 0;
  const float scale =
      rsqrtf(mean_of(1, [&](float value) { return (value - mean) * (value - mean); }) + args.norm.epsilon);
  for_each_quad([&](int i, int quad) {
    const auto y = [&](float float4::* part) {
      return (x[i].*part - mean) * scale * weight[i].*part + bias[i].*part;
    };
    out[quad] = {pack_pair<Out>(y(&float4::x), y(&float4::y)), pack_pair<Out>(y(&float4::z), y(&float4::w))};
  });
}

/// With more rows, bandwidth counts for more than latency.
inline bool suits(const kernels::NormArgs& args) {
  const bool is_small =
      args.rows > 0 && args.rows <= 1024 && args.width > 0 && args.width <= 4 * kHeldQuads * kMostThreads;
  const bool rounds =
      args.x.dtype == DType::f32 && (args.out.dtype == DType::bf16 || args.out.dtype == DType::f16);
  return is_small && rounds && args.norm.weight != nullptr && args.residual == nullptr &&
         args.width % 4 == 0 && are_aligned(args.x.data, args.out.data, args.norm.weight, args.norm.bias);
}

inline void run(const kernels::NormArgs& args, const Queue& queue) {
  auto* const chosen = args.out.dtype == DType::bf16 ? kernel<BFloat16> : kernel<Float16>;
  // An SM divides its memory between L1 and shared only while idle. Set for this kernel's own needs, it would
  // keep the next product out.
  TREADLE_CUDA_CHECK(cudaFuncSetAttribute(chosen, cudaFuncAttributePreferredSharedMemoryCarveout, 100));
  const int threads = round_up(ceil_div(static_cast<int>(args.width), 4 * kHeldQuads), kWarpLanes);
  launch(queue, chosen, {static_cast<unsigned>(args.rows), threads}, args);
}

}  // namespace treadle::cuda::short_norm
