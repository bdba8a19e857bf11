// Checking a product, and choosing its kernel and tiles. Pure host code, so it is tested without a GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>

#include <treadle/core/error.hpp>
#include <treadle/kernels/cuda/gemm/problem.hpp>
#include <treadle/kernels/cuda/gpu_limits.hpp>

namespace treadle::cuda {

inline constexpr int kMostSplits = 8;  // the largest cluster that every Hopper runs

struct GemmPlan {
  enum class Kernel : uint8_t { plain, tiled, persistent, split };

  enum class Writer : uint8_t { general, adding, rounding, fusing };  // the last two are RoundingWriters

  /// The shared memory that a block on Hopper has for its stages.
  static constexpr int ring_bytes(Kernel kernel, int per_sm = 1) {
    return 1024 * (kernel == Kernel::persistent ? 204 : per_sm == 1 ? 224 : 96);
  }

  Kernel kernel = Kernel::plain;
  int tile_rows = 64;
  int tile_columns = 64;
  int cluster = 1;  // blocks that share b in the persistent kernel, or a tile in the split one
  int per_sm = 1;   // blocks of the split kernel that fit an SM; with 2, the next kernel can start beside it
  Writer writer = Writer::general;

  Precision precision = Precision::f32;  // in which the kernel multiplies
  int64_t a_copy_bytes = 0;              // unless 0, the operand is repacked first
  int64_t b_copy_bytes = 0;

  bool rounds() const { return writer >= Writer::rounding; }
  int64_t workspace_bytes() const { return a_copy_bytes + b_copy_bytes; }
};

/// Long lines are whole cache lines, which the tile copier reads fastest.
inline int64_t repacked_line_bytes(int64_t depth, Precision precision) {
  return round_up(depth * bytes_of(precision), depth > 256 ? 128 : 16);
}

namespace planning {

inline void check(const Gemm& gemm) {
  const auto require = [](bool holds, const char* rule) {
    if (!holds) throw ValueError(std::string("gemm: ") + rule);
  };
  constexpr int64_t kLargest = INT32_MAX - 1024;  // so that the edge of the last tile is an int too
  for (const int64_t size : {gemm.batch, gemm.rows, gemm.columns, gemm.depth}) {
    if (size < 0 || size > kLargest)
      throw ValueError("gemm: each size must be 0 to " + std::to_string(kLargest) + ", not " +
                       std::to_string(size));
  }
  const auto squares = [&](int64_t down, int64_t across) {
    return static_cast<double>(gemm.batch) * static_cast<double>(ceil_div(down, 64) * ceil_div(across, 64));
  };
  require(squares(gemm.rows, gemm.columns) < kLargest, "the result must have under 2^31 squares of 64 by 64");
  const DType out = gemm.out.dtype;
  if (gemm.precision == Precision::f64 || gemm.precision == Precision::i64) {
    require(size_of(out) == 8 && precision_of(out) == gemm.precision,
            "products in f64 and i64 give that same dtype");
  } else {
    require(is_model_dtype(out) || (out == DType::i32 && gemm.precision == Precision::i8),
            "the result must be f32, bf16 or f16, or i32 from i8");
  }
  require(!gemm.has_epilogue() || is_model_dtype(out),
          "scales, bias, activation and residual need a result in f32, bf16 or f16");
  require(is_model_dtype(gemm.residual.dtype), "the residual must be f32, bf16 or f16");
  require(((gemm.a_scales.stride | gemm.b_scales.stride) & ~1) == 0, "the stride of scales must be 0 or 1");
  require(!gemm.gated || gemm.columns % 2 == 0, "a gated product needs an even number of columns");
  require(gemm.precision != Precision::i8 || gemm.depth < 1 << 17,
          "i8 sums could overflow from a depth of 131,072");
}

/// What the GPU has tensor cores for, with no less accuracy than was asked.
inline Precision usable_precision(const Gemm& gemm, const GpuLimits& gpu) {
  if (gemm.depth == 0 && bytes_of(gemm.precision) < 8) return Precision::f32;  // nothing is read
  if (gemm.precision == Precision::e4m3 && !gpu.has_wgmma) return Precision::f16;
  if (gemm.precision == Precision::tf32 && gpu.capability < 80) return Precision::f32;
  return gemm.precision;
}

/// Whether the tensor cores' kernels can read an operand where it is.
inline bool is_readable(const Gemm& gemm, const Operand& x, int64_t lines, const GpuLimits& gpu) {
  const int bytes = bytes_of(gemm.precision);
  const bool is_along_depth = x.depth_stride == 1;
  if (!is_along_depth && (x.line_stride != 1 || bytes != 2)) return false;
  const int64_t stride = is_along_depth ? x.line_stride : x.depth_stride;
  const int64_t length = gpu.has_wgmma    ? 0
                         : is_along_depth ? gemm.depth
                                          : lines;  // cp.async cannot stop short
  return stride > 0 && x.matrix_stride >= 0 &&
         (reinterpret_cast<intptr_t>(x.data) | (stride | length | x.matrix_stride) * bytes) % 16 == 0;
}

inline int64_t copy_bytes(const Gemm& gemm, const Operand& x, int64_t lines, const GpuLimits& gpu) {
  const Precision precision = usable_precision(gemm, gpu);
  if (precision <= Precision::f32 || (precision == gemm.precision && is_readable(gemm, x, lines, gpu)))
    return 0;
  return (x.matrix_stride != 0 ? gemm.batch : 1) * lines * repacked_line_bytes(gemm.depth, precision);
}

inline GemmPlan::Writer writer_for(const Gemm& gemm) {
  using enum GemmPlan::Writer;
  const bool rounds = size_of(gemm.out.dtype) == 2, has_residual = gemm.residual.data != nullptr;
  const bool is_linear = gemm.activation == Activation::identity && !gemm.gated;
  const bool is_8_bit = bytes_of(gemm.precision) == 1;
  if (gemm.has_scales() && !is_8_bit) return general;
  if (rounds && !has_residual)
    return is_linear ? rounding : gemm.has_logistic_activation() ? fusing : general;
  const bool only_adds = is_linear && !is_8_bit && gemm.has_aligned_outputs() &&
                         (!has_residual || gemm.residual.dtype == gemm.out.dtype);
  return !only_adds ? general : rounds ? fusing : adding;
}

inline int64_t tile_count(const Gemm& gemm, int rows, int columns) {
  return gemm.batch * ceil_div(gemm.rows, rows) * ceil_div(gemm.columns, columns);
}

/// A model of the cycles that a plan takes on an H100, fitted to timings of every plan on some 200 shapes,
/// alone and in a model's chain of kernels.
inline double cycles_on_hopper(const Gemm& gemm, const GemmPlan& plan, int64_t steps, const GpuLimits& gpu) {
  const bool is_split = plan.kernel == GemmPlan::Kernel::split;
  const int sharers = is_split ? 1 : plan.cluster, splits = is_split ? plan.cluster : 1;
  const int64_t blocks = tile_count(gemm, sharers * plan.tile_rows, plan.tile_columns) * plan.cluster;
  const int eighths = splits <= 2 ? 8 : splits == 3 ? 7 : 6;  // large clusters strand SMs
  const int64_t each_sm = ceil_div(blocks, std::max(gpu.sm_count * eighths / 8, 1));
  const auto waves = static_cast<double>(ceil_div(each_sm, plan.per_sm));
  const double crowding = static_cast<double>(each_sm) / waves;

  // A b that runs across the depth comes in whole panels, which may straddle cache lines.
  const double rows = static_cast<double>(std::min<int64_t>(plan.tile_rows, gemm.rows));
  const int panel_columns = round_up(plan.tile_columns, 64);
  const double columns = gemm.b.depth_stride == 1 ? plan.tile_columns : panel_columns;
  const double lines_from_l2 = rows + columns * (columns == plan.tile_columns ? 1 : 2) / sharers;
  const double area = plan.tile_rows * plan.tile_columns;
  const int stages =
      GemmPlan::ring_bytes(plan.kernel, plan.per_sm) / (128 * (plan.tile_rows + panel_columns));

  // A step waits for the tensor cores, the way into the SM, or the latency of memory.
  const double step = std::max(crowding * std::max(area / 32, 2.2 * (rows + columns)), 2400.0 / stages);
  const double tile = static_cast<double>(ceil_div(steps, splits)) * step + 1000;
  const double slowdown = 1 + 1.3 * lines_from_l2 / area;  // traffic draws power, and lowers the clock
  const double reading_b = static_cast<double>(gemm.columns) * static_cast<double>(steps) / 21;

  const double results = rows * plan.tile_columns;
  const bool parks = is_split && (splits > 1 || !plan.rounds() ||
                                  (plan.writer == GemmPlan::Writer::fusing && plan.tile_rows > 64));
  const double writing = splits > 1 ? results * crowding / 2.1 + 1080 + 100 * splits
                                    : results / (parks ? 2.1 : 23) + (is_split ? 900 : 720);
  // With a constant b, a kernel that starts early has its first tiles before they are needed.
  const double starting = gemm.b_is_constant ? (plan.per_sm > 1 ? -1260 : 0) : sharers > 1 ? 620 : 0;
  return starting + std::max(waves * tile * slowdown, reading_b) + writing;
}

inline GemmPlan tiles_on_hopper(const Gemm& gemm, const GpuLimits& gpu) {
  using enum GemmPlan::Kernel;
  const int64_t steps = ceil_div(gemm.depth * bytes_of(gemm.precision), 128);
  const GemmPlan::Writer writer = writer_for(gemm);
  GemmPlan best;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const GemmPlan& plan) {
    if (const double cycles = cycles_on_hopper(gemm, plan, steps, gpu); cycles < least)
      least = cycles, best = plan;
  };
  const auto consider_splits = [&](int rows, int columns, int per_sm) {
    const int64_t tiles = tile_count(gemm, rows, columns);
    // Blocks that share an SM hide each other's ends, so they may come in many waves.
    const int64_t most =
        std::max<int64_t>(int64_t{per_sm} * gpu.sm_count / std::max<int64_t>(tiles, 1), per_sm - 1);
    for (int splits = 1; splits <= std::min({int64_t{kMostSplits}, steps, most}); ++splits)
      consider({split, rows, columns, splits, per_sm, writer});
  };
  // These are the tiles that gemm.cuh compiles.
  const bool is_wide = bytes_of(gemm.precision) > 1;
  const bool has_few_rows = gemm.rows <= 64;
  if (is_wide && has_few_rows && gemm.batch == 1) {
    for (const int per_sm : {1, 2}) consider_splits(64, 64, per_sm);
    return best;
  }
  const int width_step = writer == GemmPlan::Writer::general ? 64 : 32;
  for (int columns = 256; columns >= (is_wide ? 64 : 256); columns -= width_step) {
    for (const int cluster : {1, 2}) consider({persistent, 128, columns, cluster, 1, writer});
  }
  consider_splits(64, is_wide ? 64 : 128, 1);
  if (is_wide && !has_few_rows) consider_splits(128, 64, 1), consider_splits(128, 192, 1);
  return best;
}

inline GemmPlan tiles_for(const Gemm& gemm, Precision precision, const GpuLimits& gpu) {
  if (bytes_of(precision) == 8) return {};
  // Large tiles, where there are enough of them for most SMs.
  const bool fills_gpu =
      std::min(gemm.rows, gemm.columns) > 64 && 4 * tile_count(gemm, 128, 128) >= int64_t{3} * gpu.sm_count;
  const int side = fills_gpu ? 128 : 64;
  if (precision == Precision::f32) return {GemmPlan::Kernel::plain, side, side};
  if (gpu.has_wgmma) return tiles_on_hopper(gemm, gpu);
  if (gpu.shared_bytes <= 96 * 1024) return {GemmPlan::Kernel::tiled};
  return {GemmPlan::Kernel::tiled, side, side};
}

}  // namespace planning

/// Throws ValueError for a product that no kernel can do.
inline GemmPlan plan_gemm(const Gemm& gemm, const GpuLimits& gpu) {
  planning::check(gemm);
  const Precision precision = planning::usable_precision(gemm, gpu);
  GemmPlan plan = planning::tiles_for(gemm, precision, gpu);
  plan.precision = precision;
  plan.a_copy_bytes = planning::copy_bytes(gemm, gemm.a, gemm.rows, gpu);
  plan.b_copy_bytes = planning::copy_bytes(gemm, gemm.b, gemm.columns, gpu);
  return plan;
}

}  // namespace treadle::cuda
