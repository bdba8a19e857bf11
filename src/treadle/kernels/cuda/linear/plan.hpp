// Choosing the linear layer's kernel. Pure host code, so it is tested without a GPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include <treadle/kernels/args.hpp>
#include <treadle/kernels/cuda/gemm/problem.hpp>
#include <treadle/kernels/cuda/gpu_limits.hpp>
#include <treadle/kernels/math/block_panels.hpp>

namespace treadle::cuda {

/// A tile is 16 rows of weights, which a warp loads in chunks.
inline constexpr int kChunkRows = blocks::kPanelRows;
inline constexpr int kPlainChunkRowBytes = 256;
inline constexpr int kBlockChunkColumns = 256;

struct ChunkShape {
  explicit ChunkShape(const kernels::Matrix& weight)
      : columns(weight.has_blocks() ? kBlockChunkColumns
                                    : kPlainChunkRowBytes / static_cast<int>(size_of(weight.values.dtype))),
        bytes(weight.has_blocks()
                  ? static_cast<int>(blocks::PanelLayout::of(weight.block_format).bytes_for(columns))
                  : kChunkRows * kPlainChunkRowBytes),
        in_tile(static_cast<int>(ceil_div(weight.columns, columns))) {}

  int columns, bytes, in_tile;
};

namespace skinny {

inline constexpr int kWarps = 8;
inline constexpr int kThreads = 32 * kWarps;
inline constexpr int kMaxRows = 32;
inline constexpr int kMaxStagedRows = 8;
inline constexpr int kMaxF32Rows = 8;
inline constexpr int kMaxFp8Rows = 16;  // on Hopper
inline constexpr int kHeldVectors = 4;  // of x, by a thread that stages it

/// Shared memory holds the warps' rings, their sums for a round of tiles, the inputs if they are staged, and
/// the norm's parameters if it is fused.
struct Plan {
  int tiles, chunks;  // of the matrix, and of a tile
  int blocks, teams, team_warps;
  int round_turns;  // the tiles that each team takes between two barriers
  int stages;

  bool stages_inputs, fuses_norm;
  int row_bytes, staged_row_bytes;                   // of x as it is multiplied
  int row_vectors, row_thread_bits, thread_vectors;  // of x as it arrives
  float column_share;

  int sums_byte, inputs_byte, norm_byte, shared_bytes;
};

inline Plan plan(const kernels::LinearArgs& args, const GpuLimits& gpu) {
  const ChunkShape chunk(args.weight);
  const auto rows = static_cast<int>(args.rows), columns = static_cast<int>(args.weight.columns);
  const bool is_f32 = args.weight.values.dtype == DType::f32;
  const int input_bytes = is_f32 ? 4 : 2;
  Plan plan = {.tiles = static_cast<int>(ceil_div(args.weight.rows, kChunkRows)),
               .chunks = chunk.in_tile,
               .blocks = gpu.sm_count};

  // The fewest passes over a tile, and in each round a thread for each pair of outputs.
  const int passes = ceil_div(plan.chunks, kWarps), block_tiles = ceil_div(plan.tiles, plan.blocks);
  const int round_tiles = std::min(16, kThreads / (rows * kChunkRows / 2));
  plan.team_warps = ceil_div(plan.chunks, passes);
  plan.teams = std::min({kWarps / plan.team_warps, block_tiles, round_tiles});
  const int turns = ceil_div(block_tiles, plan.teams), warps = plan.teams * plan.team_warps;
  plan.round_turns = std::min(turns, round_tiles / plan.teams);
  const int stage_bytes = warps * chunk.bytes, sums_bytes = plan.round_turns * warps * rows * kChunkRows * 4;

  // Staged rows start in different banks. Every block repeats a fused norm, which therefore suits only a few.
  const int most_bytes = gpu.shared_bytes - GpuLimits::kStaticSharedBytes;
  const int spare = most_bytes - sums_bytes - stage_bytes;
  const int64_t row_bytes = int64_t{plan.chunks} * chunk.columns * input_bytes + (rows > 1 ? 64 : 0);
  const auto row_threads = kThreads / std::bit_ceil(static_cast<unsigned>(rows));
  const auto norm_addresses =
      reinterpret_cast<uintptr_t>(args.norm.weight) | reinterpret_cast<uintptr_t>(args.norm.bias);
  plan.stages_inputs = rows <= (is_f32 ? 1 : kMaxStagedRows) && rows * row_bytes <= spare * 2 / 3;
  plan.fuses_norm = args.norm.weight != nullptr && plan.stages_inputs && norm_addresses % 16 == 0 &&
                    columns <= std::min(static_cast<int>(row_threads) * kHeldVectors * 4, spare / 3 / 8);
  plan.row_bytes = columns * input_bytes;
  if (plan.stages_inputs) {
    plan.staged_row_bytes = static_cast<int>(row_bytes);
    plan.row_vectors = columns * (plan.fuses_norm ? 4 : input_bytes) / 16;
    plan.row_thread_bits = std::countr_zero(row_threads);
    plan.thread_vectors = ceil_div(plan.row_vectors, static_cast<int>(row_threads));
    plan.column_share = 1 / static_cast<float>(columns);
  }
  const int norm_bytes = plan.fuses_norm ? columns * (args.norm.bias != nullptr ? 8 : 4) : 0;
  const int other_bytes = sums_bytes + rows * plan.staged_row_bytes + norm_bytes;

  // A block holds all of its weights if they take little more than half of the SM. Otherwise it takes just
  // over half, which keeps out a second block of the same launch and lets in a smaller kernel. Smaller blocks
  // are padded so that two fill an SM: each then takes the place that the kernel before last has left there.
  const int half = gpu.shared_bytes / 2 + 1024;
  const int64_t all_stages = int64_t{passes} * turns;
  const bool holds_all = all_stages * stage_bytes <= half + half / 8;
  const int wanted_stages =
      holds_all ? static_cast<int>(all_stages) : std::max(3, (half - other_bytes) / stage_bytes);
  const int least_bytes = gpu.capability < 90 ? 0 : holds_all ? half - half / 8 : half;
  plan.stages = std::min(wanted_stages, (most_bytes - other_bytes) / stage_bytes);
  plan.sums_byte = plan.stages * stage_bytes;
  plan.inputs_byte = plan.sums_byte + sums_bytes;
  plan.norm_byte = plan.inputs_byte + rows * plan.staged_row_bytes;
  plan.shared_bytes = std::max(plan.sums_byte + other_bytes, least_bytes);
  return plan;
}

/// Whether the kernel's vectors and 32-bit offsets suit the layer, and no other is faster for its rows.
inline bool suits(const kernels::LinearArgs& args, const GpuLimits& gpu) {
  const DType dtype = args.weight.values.dtype;
  const auto addresses =
      reinterpret_cast<uintptr_t>(args.x.data) | reinterpret_cast<uintptr_t>(args.weight.values.data);
  const int64_t row_bytes = args.weight.columns * size_of(dtype);
  const int hopper_rows = args.weight.has_blocks()     ? kMaxRows
                          : args.weight.is_quantized() ? kMaxFp8Rows
                                                       : kMaxStagedRows;
  const int most_rows = dtype == DType::f32 ? kMaxF32Rows : gpu.has_wgmma ? hopper_rows : kMaxRows;
  return (addresses | row_bytes) % 16 == 0 && std::max(args.weight.rows, row_bytes) < 1 << 24 &&
         args.rows <= most_rows;
}

}  // namespace skinny

namespace unpacking {

inline constexpr int kWarps = 8;
inline constexpr int kTileOutputs = kWarps * kChunkRows;
inline constexpr int kStageColumns = 64;

constexpr int input_stages(int tile_rows) { return tile_rows == 256 ? 4 : 5; }

struct Plan {
  int tile_rows;
  int splits;  // of the depth, whose sums a second kernel adds
  int chunks, chunks_each;
  int weight_stages;
};

inline Plan plan(const kernels::LinearArgs& args, const GpuLimits& gpu) {
  const ChunkShape chunk(args.weight);
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  Plan best = {};
  double least = 0;
  for (const int tile_rows : {64, 128, 256}) {
    const int64_t tiles = ceil_div(args.rows, tile_rows) * ceil_div(args.weight.rows, kTileOutputs);
    for (int wanted = 1; wanted <= std::min(chunk.in_tile, 12); ++wanted) {
      const int each = ceil_div(chunk.in_tile, wanted), splits = ceil_div(chunk.in_tile, each);
      // In microseconds, fitted on an H100.
      const double tile = each * (1.3 + tile_rows / 210.0) + 2 + tile_rows / 40.0;
      const double merge = splits > 1 ? 1.5 + 2.6e-6 * splits * real(args.rows * args.weight.rows) : 0;
      const double time = real(ceil_div(tiles * splits, gpu.sm_count)) * tile + merge;
      if (best.splits == 0 || time < least) best = {tile_rows, splits, chunk.in_tile, each}, least = time;
    }
  }
  // Two of the smallest tiles share an SM.
  const int room = best.tile_rows == 64 ? gpu.shared_bytes / 2 : gpu.shared_bytes;
  const int input_bytes = input_stages(best.tile_rows) * best.tile_rows * kStageColumns * 2 + 2048;
  best.weight_stages = std::clamp((room - input_bytes) / (kWarps * chunk.bytes), 2, 3);
  return best;
}

}  // namespace unpacking

struct LinearPlan {
  enum class Kernel : uint8_t {
    skinny,
    unpacking,
    slices,    // of skinny::kMaxRows rows, each a layer of its own
    gemm,      // of product_of; quantised weights must be unpacked first
    fp8_gemm,  // the same, with x rounded to FP8 like the weights
  };

  bool has_own_kernel() const { return kernel <= Kernel::unpacking; }
  bool fuses_norm() const { return kernel == Kernel::skinny && skinny.fuses_norm; }

  Kernel kernel;
  int64_t workspace_bytes = 0;
  cuda::skinny::Plan skinny = {};
  cuda::unpacking::Plan unpacking = {};
};

/// For quantised weights, x must be aligned to 16 bytes.
inline LinearPlan plan_linear(const kernels::LinearArgs& args, const GpuLimits& gpu) {
  using Kernel = LinearPlan::Kernel;
  const bool has_blocks = args.weight.has_blocks();
  const bool can_unpack =
      has_blocks && gpu.has_wgmma && args.weight.rows < int64_t{65535} * unpacking::kTileOutputs;
  if (skinny::suits(args, gpu)) {
    const skinny::Plan plan = skinny::plan(args, gpu);
    const int64_t reordered_bytes =
        has_blocks && !plan.stages_inputs ? args.rows * args.weight.columns * 2 : 0;
    const bool is_small = args.weight.rows * args.weight.columns <= 1 << 23;  // so starting up costs the most
    if (plan.stages_inputs || is_small || !can_unpack) return {Kernel::skinny, reordered_bytes, plan};
  }
  if (args.weight.row_scales != nullptr && gpu.has_wgmma && args.rows > skinny::kMaxFp8Rows)
    return {Kernel::fp8_gemm};
  if (!can_unpack) {
    // Unpacking a whole matrix costs as much as a few passes over it, and for a large one, too much memory.
    const bool prefers_slices =
        args.rows <= 4 * skinny::kMaxRows || args.weight.rows * args.weight.columns > 1 << 27;
    return {args.weight.is_quantized() && args.rows > skinny::kMaxRows && prefers_slices ? Kernel::slices
                                                                                         : Kernel::gemm};
  }
  const unpacking::Plan plan = unpacking::plan(args, gpu);
  return {Kernel::unpacking,
          plan.splits > 1 ? plan.splits * args.rows * round_up(args.weight.rows, 8) * 4 : 0,
          {},
          plan};
}

/// All of the layer but its norm, which must have been applied to x. It leaves quantisation to the caller.
inline Gemm product_of(const kernels::LinearArgs& args) {
  const int64_t depth = args.weight.columns;
  return {.precision = precision_of(args.weight.values.dtype),
          .rows = args.rows,
          .columns = args.weight.rows,
          .depth = depth,
          .a = {args.x.data, depth},
          .b = {args.weight.values.data, depth},
          .out = args.out,
          .bias = args.bias,
          .activation = args.activation,
          .gated = args.gated,
          .residual = {const_cast<float*>(args.residual)}};
}

}  // namespace treadle::cuda
