// Matrix products of any layout, size and alignment. See docs/kernels/gemm.md.
#pragma once

#include <treadle/kernels/cuda/gemm/persistent.cuh>
#include <treadle/kernels/cuda/gemm/plain.cuh>
#include <treadle/kernels/cuda/gemm/repack.cuh>
#include <treadle/kernels/cuda/gemm/split.cuh>
#include <treadle/kernels/cuda/gemm/tiled.cuh>

namespace treadle::cuda {

/// Follows a plan from plan_gemm.
inline void gemm(Gemm gemm, const GemmPlan& plan, const Queue& queue) {
  if (gemm.batch == 0 || gemm.rows == 0 || gemm.columns == 0) return;
  if (plan.workspace_bytes() > 0 &&
      (gemm.workspace == nullptr || reinterpret_cast<uintptr_t>(gemm.workspace) % 16 != 0)) {
    throw ValueError("gemm: these operands must be repacked, which takes an aligned workspace of " +
                     std::to_string(plan.workspace_bytes()) + " bytes");
  }
  if (plan.a_copy_bytes > 0) gemm.a = repack::run(gemm, gemm.a, gemm.rows, plan.precision, 0, queue);
  if (plan.b_copy_bytes > 0) {
    gemm.b = repack::run(gemm, gemm.b, gemm.columns, plan.precision, plan.a_copy_bytes, queue);
    gemm.b_is_constant = false;
  }
  gemm.precision = plan.precision;
  if (gemm.depth == 0 && gemm.out.dtype == DType::i32)
    gemm.out.dtype = DType::f32;  // whose zeros are the same

  const bool is_i8 = gemm.precision == Precision::i8, is_e4m3 = gemm.precision == Precision::e4m3;
  const auto has_tiles = [&](int rows, int columns) {
    return plan.tile_rows == rows && plan.tile_columns == columns;
  };
  using namespace hopper;
  switch (plan.kernel) {
    case GemmPlan::Kernel::plain:
      if (gemm.precision == Precision::f64) return plain::run<double>(gemm, queue);
      if (gemm.precision == Precision::i64) return plain::run<int64_t>(gemm, queue);
      if (has_tiles(128, 128)) return plain::run<float, 2>(gemm, queue);
      return plain::run<float>(gemm, queue);
    case GemmPlan::Kernel::tiled:
      if (is_i8)
        return has_tiles(128, 128) ? tiled::run<int8_t, 128>(gemm, queue)
                                   : tiled::run<int8_t, 64>(gemm, queue);
      return has_tiles(128, 128) ? tiled::run<WideFloats, 128>(gemm, queue)
                                 : tiled::run<WideFloats, 64>(gemm, queue);
    case GemmPlan::Kernel::persistent:
      if (is_i8) return persistent::run<int8_t, 256>(gemm, plan, queue);
      if (is_e4m3) return persistent::run<Float8, 256>(gemm, plan, queue);
      return persistent::run_any_width(gemm, plan, queue);
    case GemmPlan::Kernel::split:
      if (is_i8) return split::run<int8_t, 1, 128>(gemm, plan, queue);
      if (is_e4m3) return split::run<Float8, 1, 128>(gemm, plan, queue);
      if (has_tiles(128, 192)) return split::run<WideFloats, 2, 192>(gemm, plan, queue);
      if (has_tiles(128, 64)) return split::run<WideFloats, 2, 64>(gemm, plan, queue);
      if (plan.per_sm == 2) return split::run<WideFloats, 1, 64, 2>(gemm, plan, queue);
      return split::run<WideFloats, 1, 64>(gemm, plan, queue);
  }
}

inline void gemm(const Gemm& problem, const Queue& queue) {
  gemm(problem, plan_gemm(problem, queue.gpu), queue);
}

}  // namespace treadle::cuda
