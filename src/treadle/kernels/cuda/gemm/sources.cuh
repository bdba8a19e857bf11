// How Hopper's tile copier is told of a product's operands.
#pragma once

#include <treadle/kernels/cuda/gemm/plan.hpp>
#include <treadle/kernels/cuda/hopper.cuh>

namespace treadle::cuda::hopper {

/// A panel holds 64 lines of an operand, for 128 bytes of their depth, whichever way round they are stored.
inline constexpr int kPanelLines = 64;

/// How the tile copier fetches an operand's part of a stage: in pieces of `piece_lines`. The copier is slow
/// to make up zeros, so pieces are cut to the matrix, or left out. The stale lines in their place reach only
/// unwanted sums.
struct Source {
  /// L2's policies, as createpolicy makes them.
  static constexpr uint64_t kEvictNormally = 0x1000000000000000, kEvictFirst = 0x12F0000000000000;

  Source(const Gemm& gemm, const Operand& x, int64_t line_count, int wanted_lines)
      : lines(static_cast<int>(line_count)),
        piece_lines(x.depth_stride == 1 ? std::min(wanted_lines, lines) : kPanelLines),
        is_along_depth(x.depth_stride == 1),
        is_stacked(x.matrix_stride != 0) {
    const Axis matrices = {gemm.batch, x.matrix_stride};
    const int bytes = bytes_of(gemm.precision);
    map = is_along_depth
              ? describe_panels(x.data, bytes, gemm.depth, {lines, x.line_stride, piece_lines}, matrices)
              : describe_panels(x.data, bytes, lines, {gemm.depth, x.depth_stride, kPanelLines}, matrices);
  }

  __device__ Place place(int matrix, int line, int depth) const {
    return {is_along_depth ? depth : line, is_along_depth ? line : depth, is_stacked ? matrix : 0, 0};
  }

  /// copy_panel to this block alone, under the policy.
  __device__ void copy(void* to, Place at, Barrier& landed) const {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
        "[%0], [%1, {%2, %3, %4, 0}], [%5], %6;" ::"r"(shared_address(to)),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(&landed)), "l"(policy)
        : "memory");
  }

  CUtensorMap map;
  uint64_t policy = kEvictNormally;
  int lines, piece_lines;
  bool is_along_depth, is_stacked;
};

struct Sources {
  /// Where two blocks share b, each fetches every other piece.
  Sources(const Gemm& gemm, const GemmPlan& plan, int sharers = 1)
      : a(gemm, gemm.a, gemm.rows, kPanelLines),
        b(gemm, gemm.b, gemm.columns, plan.tile_columns / sharers),
        step_depth(kPanelRowBytes / bytes_of(gemm.precision)),
        steps(static_cast<int>(ceil_div(gemm.depth, step_depth))),
        b_is_constant(gemm.b_is_constant) {
    // What is read only once should not push activations and code out of L2.
    if (gemm.rows <= plan.tile_rows && gemm.batch == 1) b.policy = Source::kEvictFirst;
  }

  Source a, b;
  int step_depth, steps;  // a step is one stage's worth of the depth
  bool b_is_constant;
};

}  // namespace treadle::cuda::hopper
