// The gradients of LayerNorm and RMSNorm. Each team takes many rows, and adds up the weight's and the bias's
// gradients for its own columns as it goes. A second kernel adds the teams' sums, in a fixed order.
#pragma once

#include <treadle/kernels/cuda/norm.cuh>

namespace treadle::cuda {
namespace norm_gradients {

inline constexpr int kThreads = 512;
inline constexpr int kHeld = 4;

/// The workspace is [2, teams] rows of sums, each aligned.
TREADLE_INLINE int64_t pitch_of(int64_t width) { return round_up(width, kPackSize<float>); }

/// All that the gradient needs of a row, in one reduction. With g the gradient times the weight:
struct RowTotals {
  RunningMoments x;
  float level = 0;  // the sum of g
  float slope = 0;  // the sum of g times x's gap from its mean

  __device__ RowTotals across(int lanes) const {
    const RunningMoments all = x.across(lanes);
    return {all, reduce_group(level, Sum(), lanes),
            reduce_group(slope + level * (x.mean - all.mean), Sum(), lanes)};
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    kernel(const __grid_constant__ kernels::RowNormGradientArgs args, const __grid_constant__ RowGrid grid,
           int teams) {
  constexpr int kCount = kPackSize<T>;
  const kernels::RowNormArgs& forward = args.forward;
  const bool sums_columns = args.weight_grad != nullptr || args.bias_grad != nullptr;
  const bool has_addend = forward.residual.data != nullptr;
  const auto own_sums = [&](int which) {
    return args.workspace + (which * teams + grid.team()) * pitch_of(grid.width);
  };
  // The sums of the columns that this thread holds follow what the row takes of shared memory.
  const auto kept_sums = [&](int turn, int which, int column) -> Pack<float>& {
    auto* quads = reinterpret_cast<Pack<float>*>(&dynamic_shared<char>() + grid.shared_bytes);
    return quads[((2 * turn + which) * kCount + column) / 4 * blockDim.x + threadIdx.x];
  };
  Team team(grid);
#pragma unroll
  for (int column = 0; column < 2 * kHeld * kCount; column += 4) kept_sums(0, 0, column) = {};
  begin_kernel();

  for (int64_t skipped = 0; grid.first_team() + skipped < grid.rows; skipped += teams) {
    const Row<T> row(grid, grid.team() + skipped);
    const HeldRow<T, kHeld, 2> held(grid, row, {row.in(forward.x), row.in(args.grad)});
    const Row<T> next(grid, row.index + teams);
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn) {
      if (!next.span(turn).is_full()) continue;
      prefetch_to_l2(next.in(forward.x) + next.span(turn).column);
      prefetch_to_l2(next.in(args.grad) + next.span(turn).column);
      if (has_addend) prefetch_to_l2(next.in(forward.residual) + next.span(turn).column);
    }
    const auto weights_of = [&](auto span) { return span.of_columns().template read<T>(forward.weight, 1); };
    RowTotals totals = {own_moments(held, forward.centered)};
    held.for_each([&](auto span, auto x, auto g) {
      const auto weight = weights_of(span);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        totals.level += g[i] * weight[i];
        totals.slope += g[i] * weight[i] * (x[i] - totals.x.mean);
      }
    });
    totals = team.reduce(totals);

    // The norm removes the gradient's parts along the constant row and along the standardised row itself.
    const RowStatistics statistics = statistics_from(totals.x, forward);
    const float share = __fdividef(1, static_cast<float>(grid.width));
    const float level = forward.centered ? totals.level * share : 0;
    const float slope = totals.slope * share * statistics.scale;
    held.for_each_turn([&](int turn, auto span, auto x, auto g) {
      const auto weight = weights_of(span);
      const auto unit = [&](int i) { return statistics.standardize(x[i]); };
      const Pack<T> addend = has_addend ? span.load(row.in(forward.residual)) : Pack<T>{};
      span.store(row.in(forward.out), [&](int i) {
        return (g[i] * weight[i] - level - slope * unit(i)) * statistics.scale +
               static_cast<float>(addend.at(i));
      });
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        const auto term = [&](int i) { return which == 0 ? g[i] * unit(i) : g[i]; };
        if (turn < kHeld) {
#pragma unroll
          for (int first = 0; first < kCount; first += 4) {
            const Pack<float> before = kept_sums(turn, which, first);
            kept_sums(turn, which, first) =
                Pack<float>::of([&](int i) { return before.at(i) + term(first + i); });
          }
        } else if (sums_columns) {  // any others are summed in the workspace
          const auto before =
              span.of_columns().template read<float>({skipped > 0 ? own_sums(which) : nullptr}, 0);
          span.of_columns().store(own_sums(which), [&](int i) { return before[i] + term(i); });
        }
      }
    });
  }

  const Row<T> row(grid);
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
    if (!sums_columns || !row.span(turn).exists()) continue;
#pragma unroll
    for (int which = 0; which < 2; ++which)
      row.span(turn).of_columns().store(own_sums(which),
                                        [&](int i) { return kept_sums(turn, which, i).at(i % 4); });
  }
}

/// Each thread has a column, whose terms it shares with the threads `columns` apart from it. The grid's
/// second index picks the gradient.
static __global__ void __launch_bounds__(kThreads, 1)
    finish_kernel(kernels::RowNormGradientArgs args, int teams, int columns) {
  __shared__ float partials[kThreads];
  float* out = blockIdx.y == 0 ? args.weight_grad : args.bias_grad;
  const int thread = threadIdx.x;
  const int64_t column = int64_t{blockIdx.x} * columns + thread % columns,
                pitch = pitch_of(args.forward.width);
  const bool exists = out != nullptr && column < args.forward.width;
  begin_kernel();
  float sum = 0;
#pragma unroll 16
  for (int team = thread / columns; team < (exists ? teams : 0); team += kThreads / columns)
    sum += args.workspace[(blockIdx.y * teams + team) * pitch + column];
  partials[thread] = sum;
  __syncthreads();
  if (!exists || thread >= columns) return;
  for (int other = thread + columns; other < kThreads; other += columns) sum += partials[other];
  out[column] = sum;
}

struct Plan : RowPlan {
  int teams;
  int sums_bytes;  // of shared memory
};

inline Plan plan_for(const kernels::RowNormArgs& args, const GpuLimits& gpu) {
  const auto pack = static_cast<int>(kVectorBytes / size_of(args.x.dtype));
  const int thread_bytes = 2 * kHeld * pack * static_cast<int>(sizeof(float));
  const int room = gpu.shared_bytes - GpuLimits::kStaticSharedBytes - RowPlan::kExchangeBytes;
  const int threads = std::min(kThreads, room / thread_bytes / 128 * 128);  // on each SM
  GpuLimits rest = gpu;
  rest.shared_bytes -= threads * thread_bytes;
  const RowPlan plan = plan_rows({args.rows, args.width, pack, kHeld, 2, threads, true}, rest);
  // As many teams as run at once; clusters cannot use every SM. If their number is a multiple of a pack, all
  // of a team's rows have their packs at the same columns.
  const int sms = plan.cluster > 2 ? gpu.sm_count * 7 / 8 : gpu.sm_count;
  const int at_once = threads / plan.threads() * sms * plan.teams_per_block() / plan.cluster;
  const int whole = std::max(args.width % pack == 0 ? 1 : pack, plan.teams_per_block());
  return {plan, static_cast<int>(std::min<int64_t>(args.rows, std::max(at_once / whole, 1) * whole)),
          plan.threads() * thread_bytes};
}

}  // namespace norm_gradients

/// The floats that the workspace must hold.
inline int64_t norm_gradient_workspace(const kernels::RowNormArgs& args, const GpuLimits& gpu) {
  if (!has_elements("norm_gradient", args.rows, args.width)) return 0;
  return 2 * norm_gradients::pitch_of(args.width) * norm_gradients::plan_for(args, gpu).teams;
}

/// `forward.residual`, if given, is added to the gradient of x.
inline void norm_gradient(const kernels::RowNormGradientArgs& args, const Queue& queue) {
  using namespace norm_gradients;
  const kernels::RowNormArgs& forward = args.forward;
  const bool sums_columns = (args.weight_grad != nullptr || args.bias_grad != nullptr) && forward.width > 0;
  factor_dtype("norm_gradient", forward);
  int teams = 0;
  if (has_elements("norm_gradient", forward.rows, forward.width)) {
    expect(!sums_columns || args.workspace != nullptr, "norm_gradient", "needs a workspace");
    visit_shared_dtype(
        "norm_gradient",
        {forward.x, args.grad, forward.out, forward.residual.data != nullptr ? forward.residual : forward.x},
        [&]<class T>(T) {
          const Plan plan = plan_for(forward, queue.gpu);
          const RowGrid grid = {
              plan, are_aligned(forward.x.data, args.grad.data, forward.out.data, forward.weight.data,
                                forward.residual.data, args.workspace)};
          teams = plan.teams;
          Geometry geometry = grid.geometry(teams);
          geometry.shared_bytes += plan.sums_bytes;
          launch(queue, kernel<T>, geometry, args, grid, teams);
        });
  }
  if (!sums_columns) return;
  const int columns = kThreads / static_cast<int>(std::bit_floor<unsigned>(std::clamp(teams / 8, 1, 64)));
  launch(queue, finish_kernel, {dim3(ceil_div(forward.width, columns), 2), kThreads}, args, teams, columns);
}

}  // namespace treadle::cuda
