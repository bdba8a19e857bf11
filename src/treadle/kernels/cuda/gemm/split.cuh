// A product on Hopper with few rows or few tiles. A cluster takes one tile, and each of its blocks a stretch
// of the depth. Each then sends the others their rows of its sums, and adds up its own in a fixed order.
#pragma once

#include <treadle/kernels/cuda/gemm/pipeline.cuh>
#include <treadle/kernels/cuda/gemm/rounding_writer.cuh>

namespace treadle::cuda::hopper::split {

template <class Kind, int kGroups, int kColumns, int kPerSm>
struct Shared : Pipeline<Kind, kGroups, kColumns, GemmPlan::ring_bytes(GemmPlan::Kernel::split, kPerSm)> {
  /// These take the place of the stages.
  struct Exchange {
    ParkedSums<kGroups * kGroupRows, kColumns, SumOf<Kind>> mine;
    ParkedSums<kGroups * kGroupRows + kMostSplits, kColumns, SumOf<Kind>> received;
  };

  /// By the whole cluster, once its sums are parked. Block i adds up `rows_each` rows from i × rows_each, and
  /// has rows_of(i) of them.
  template <class RowsOf>
  __device__ void trade(int splits, int split, int rows_each, RowsOf rows_of) {
    constexpr int kRowBytes = sizeof(Exchange::mine.sums[0]);
    synchronize_cluster();
    if (const int block = __shfl_sync(0xFFFFFFFF, warp_index(), 0); block < splits && is_elected()) {
      if (block == split) received.arrive_expecting((splits - 1) * rows_of(split) * kRowBytes);
      if (block != split && rows_of(block) > 0)
        send_run(block, exchange().received.sums[split * rows_each], exchange().mine.sums[block * rows_each],
                 rows_of(block) * kRowBytes, received);
    }
    __syncwarp();
    received.wait(0);
  }

  __device__ Exchange& exchange() {
    static_assert(sizeof(Exchange) <= sizeof this->room);
    return reinterpret_cast<Exchange&>(this->room);
  }

  Barrier received;
};

/// Whether a tile that is not split may have a fusing writer. Taller tiles have the persistent kernel for
/// that.
template <int kGroups>
inline constexpr bool kFuses = kGroups == 1;

/// Worked out by the host, since a division takes a noticeable part of a short product.
struct Shares {
  __device__ Stretch steps_of(int split) const {
    return {split * steps_each + min(split, spare_steps), steps_each + (split < spare_steps ? 1 : 0)};
  }

  int splits;
  int steps_each, spare_steps;
  int rows_each;
  bool rounds_alone;  // nothing is traded, and a RoundingWriter takes the sums straight from their registers
};

template <class Kind, int kGroups, int kColumns, int kPerSm>
__global__ void __launch_bounds__(kBlockThreads<kGroups>, kPerSm)
    kernel(const __grid_constant__ Sources sources, const Shares shares, const __grid_constant__ Gemm gemm) {
#if TREADLE_HAS_WGMMA
  using Storage = Shared<Kind, kGroups, kColumns, kPerSm>;
  constexpr int kRows = kGroups * kGroupRows, kThreads = kBlockThreads<kGroups>, kRowRuns = kColumns / 8;
  auto& shared = pinned_storage<Storage>();
  auto& exchange = shared.exchange();

  const int split = __clusterRelativeBlockIdx().x;
  const Corner tile = {static_cast<int>(blockIdx.z), static_cast<int>(blockIdx.y) * kRows,
                       static_cast<int>(__clusterIdx().x) * kColumns};
  const Stretch steps = shares.steps_of(split);
  const auto rows_of = [&](int block) {
    return min(max(min(kRows, sources.a.lines - tile.row) - block * shares.rows_each, 0), shares.rows_each);
  };
  const Corner mine = tile.moved(split * shares.rows_each, 0);
  const int runs = gemm.has_aligned_outputs() && !shares.rounds_alone ? rows_of(split) * kRowRuns : 0;
  const int warp = warp_index() - kGroupWarps;
  const bool multiplies = group_index() > 0;

  shared.start(sources, kGroups);
  if (threadIdx.x == 3 * kWarpLanes) shared.received.start(1), publish_barriers();
  __syncthreads();
  if (!multiplies) shared.fetch(sources, steps, 1, [&](auto visit) { visit(tile); });
  __syncwarp();
  wait_for_inputs();

  // A thread's addends are loaded a run ahead, and the first behind the products.
  OutputRun<8> ahead;
  const auto look_ahead = [&](int run) {
    if (run < runs) ahead = OutputRun<8>(gemm, mine.moved(run / kRowRuns, run % kRowRuns * 8));
  };
  look_ahead(threadIdx.x);

  typename Storage::Sums sums;
  RoundingWriter<kColumns, Kind, kFuses<kGroups>> writer(gemm,
                                                         reinterpret_cast<Strip*>(shared.room)[warp_index()]);
  if (multiplies) {
    typename Storage::Turn turn;
    shares.rounds_alone ? writer.begin(sums.values, tile.moved(16 * warp, 0)) : sums.clear();
    shared.multiply(gemm, sums, steps.count, turn, [&](auto used) { shared.ring.release(used); }, [] {});
  }
  __syncthreads();  // the stages are free
  if (shares.rounds_alone) {
    if (multiplies) writer.take(sums.values, tile.moved(16 * warp, 0)), writer.finish();
    return;
  }

  if (multiplies)
    exchange.mine.template park<kColumns / 2>(sums.values, 16 * warp, 0, lane_index()), publish_to_copier();
  if (shares.splits > 1) {
    shared.trade(shares.splits, split, shares.rows_each, rows_of);
    __cluster_barrier_arrive_relaxed();
  } else {
    __syncthreads();
  }

  const auto total_at = [&]<int kCount>(int row, int column) {
    SumRun<kCount, SumOf<Kind>> total = {};
#pragma unroll 2
    for (int block = 0; block < shares.splits; ++block, row += shares.rows_each) {
      const auto part = *(block == split ? &exchange.mine.template run<kCount>(row, column)
                                         : &exchange.received.template run<kCount>(row, column));
#pragma unroll
      for (int i = 0; i < kCount; ++i) total.values[i] += part.values[i];
    }
    return total;
  };
#pragma unroll 1
  for (int run = threadIdx.x; run < runs; run += kThreads) {
    const OutputRun<8> outputs = ahead;
    look_ahead(run + kThreads);
    outputs.write(gemm, total_at.template operator()<8>(run / kRowRuns, run % kRowRuns * 8));
  }
  if (!gemm.has_aligned_outputs())
    write_runs<2, kColumns>(gemm, mine, rows_of(split), {static_cast<int>(threadIdx.x), kThreads}, total_at);
  if (shares.splits > 1) __cluster_barrier_wait();  // nobody leaves while its sums are on their way
#endif
}

template <class Kind, int kGroups, int kColumns, int kPerSm = 1>
void run(const Gemm& gemm, const GemmPlan& plan, const Queue& queue) {
  constexpr int kRows = kGroups * kGroupRows;
  const int splits = plan.cluster;
  const Sources sources(gemm, plan);
  const Shares shares = {
      splits, sources.steps / splits, sources.steps % splits,
      ceil_div(std::min(kRows, sources.a.lines), splits),
      splits == 1 && (kFuses<kGroups> ? plan.rounds() : plan.writer == GemmPlan::Writer::rounding)};
  const dim3 blocks(ceil_div(gemm.columns, kColumns) * splits, ceil_div(gemm.rows, kRows), gemm.batch);
  launch(queue, kernel<Kind, kGroups, kColumns, kPerSm>,
         {blocks, kBlockThreads<kGroups>, kPanelStorageBytes<Shared<Kind, kGroups, kColumns, kPerSm>>,
          splits > 1 ? splits : 0},
         sources, shares, gemm);
}

}  // namespace treadle::cuda::hopper::split
