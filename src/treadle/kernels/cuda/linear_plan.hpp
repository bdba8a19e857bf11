// Choosing the linear layer's kernel. Pure host code, so it is tested without a GPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include <treadle/kernels/args.hpp>
#include <treadle/kernels/cuda/gemm/plan.hpp>
#include <treadle/kernels/math/block_panels.hpp>

namespace treadle::cuda {

/// The constants of linear_skinny.cuh that the plan needs.
namespace skinny {
inline constexpr int kTileOutputs = 16;  // weight rows that a block works on at a time
inline constexpr int kChunkBytes = 256;  // of each row, that a warp loads at a time
inline constexpr int kQuantizedChunkColumns = 256;
inline constexpr int kMaxWarps = 8;
inline constexpr int kMaxStages = 3;  // chunks that a warp has in flight
inline constexpr int kMaxRows = 32;
inline constexpr int kMaxF32Rows = 8;
}  // namespace skinny

struct SkinnyPlan {
  bool fuses_norm = false;
  int warps = 0;
  int blocks = 0;
  int stages = 0;
  int shared_bytes = 0;
};

inline SkinnyPlan plan_skinny(const kernels::LinearArgs& args, const GpuLimits& gpu) {
  using namespace skinny;
  const int64_t columns = args.weight.columns;
  const bool is_quantized = args.weight.is_quantized();
  const int64_t row_bytes = columns * size_of(is_quantized ? DType::bf16 : args.weight.values.dtype);  // of x
  const int64_t chunk_bytes =
      is_quantized ? blocks::PanelLayout::of(args.weight.block_format).bytes_for(kQuantizedChunkColumns)
                   : int64_t{kTileOutputs} * kChunkBytes;
  // The fewest passes over a row, shared evenly among the warps; and a thread for each pair of outputs.
  const int64_t chunks =
      is_quantized ? ceil_div(columns, kQuantizedChunkColumns) : ceil_div(row_bytes, kChunkBytes);
  const int64_t warps =
      std::max(ceil_div(chunks, ceil_div(chunks, kMaxWarps)), ceil_div(args.rows * kTileOutputs / 2, 32));
  // About half of each SM's shared memory, so that the next kernel can start on its weights in the other
  // half. Unpacking codes takes more warps to keep up.
  const int64_t sm_warps = is_quantized && args.rows <= 8 ? 2 * kMaxWarps : kMaxWarps;
  const int64_t blocks = std::min(ceil_div(args.weight.rows, kTileOutputs), sm_warps / warps * gpu.sm_count);

  // Every block repeats a fused norm, which beats a kernel of its own only for a few rows.
  const int64_t norm_bytes =
      columns * int64_t{sizeof(float)} * (args.norm.bias != nullptr ? 2 : 1) + args.rows * row_bytes;
  const bool fuses_norm =
      args.norm.weight != nullptr && args.rows <= 2 && norm_bytes <= (is_quantized ? 24 : 32) * int64_t{1024};
  const auto shared_bytes = [&](int64_t stages) {
    return warps * (stages * chunk_bytes + kTileOutputs * args.rows * int64_t{sizeof(float)}) +
           (fuses_norm ? norm_bytes : 0);
  };
  const int64_t room = gpu.shared_bytes / (sm_warps / kMaxWarps) - GpuLimits::kStaticSharedBytes;
  const int stages = shared_bytes(kMaxStages) <= room ? kMaxStages : 2;
  return {fuses_norm, static_cast<int>(warps), static_cast<int>(blocks), stages,
          static_cast<int>(shared_bytes(stages))};
}

inline bool is_skinny(const kernels::LinearArgs& args) {
  if (args.weight.is_quantized()) return true;
  const DType dtype = args.weight.values.dtype;
  const auto addresses =
      reinterpret_cast<uintptr_t>(args.x.data) | reinterpret_cast<uintptr_t>(args.weight.values.data);
  const bool loads_vectors = (addresses | args.weight.columns * size_of(dtype)) % 16 == 0;
  const bool offsets_fit =
      std::max(args.weight.rows, args.rows * args.weight.columns * size_of(dtype)) < 1 << 30;
  return loads_vectors && offsets_fit &&
         args.rows <= (dtype == DType::f32 ? skinny::kMaxF32Rows : skinny::kMaxRows);
}

/// All of the layer but its norm.
inline Gemm product_of(const kernels::LinearArgs& args) {
  const int64_t depth = args.weight.columns;
  return {.precision = precision_of(args.weight.values.dtype),
          .rows = args.rows,
          .columns = args.weight.rows,
          .depth = depth,
          .a = {args.norm.weight != nullptr ? args.normed.data : args.x.data, depth},
          .b = {args.weight.values.data, depth},
          .out = args.out,
          .bias = args.bias,
          .activation = args.activation,
          .gated = args.gated,
          .residual = {const_cast<float*>(args.residual)}};
}

}  // namespace treadle::cuda
