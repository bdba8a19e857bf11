// A large product on Hopper. A block stays on its SM from tile to tile, and its ring runs ahead into the next
// tile. Blocks work in pairs where they can, one above the other, each fetching half of b for both.
#pragma once

#include <treadle/kernels/cuda/gemm/adding_writer.cuh>
#include <treadle/kernels/cuda/gemm/pipeline.cuh>
#include <treadle/kernels/cuda/gemm/rounding_writer.cuh>

namespace treadle::cuda::hopper::persistent {

inline constexpr int kGroups = 2;

template <class Kind, int kColumns, class Writer>
struct Shared : Pipeline<Kind, kGroups, kColumns, GemmPlan::ring_bytes(GemmPlan::Kernel::persistent)> {
  typename Writer::Staging staging[kGroups * kGroupWarps];
};

/// A tile of `tiles` is that of a whole cluster, which has one block or two.
template <class Kind, int kColumns, class Writer>
__global__ void __launch_bounds__(kBlockThreads<kGroups>, 1)
    kernel(const __grid_constant__ Sources sources, const TileOrder tiles, int cluster,
           const __grid_constant__ Gemm gemm) {
#if TREADLE_HAS_WGMMA
  using Storage = Shared<Kind, kColumns, Writer>;
  auto& shared = pinned_storage<Storage>();
  const auto for_each_tile = [&](auto visit) {
    for (int tile = blockIdx.x >> (cluster - 1); tile < tiles.count; tile += gridDim.x >> (cluster - 1))
      visit(tiles[tile].moved((blockIdx.x & (cluster - 1)) * kGroups * kGroupRows, 0));
  };

  shared.start(sources, kGroups * cluster);
  cluster > 1 ? synchronize_cluster() : __syncthreads();

  if (group_index() == 0) {
    keep_registers<40>();
    shared.fetch(sources, {0, sources.steps}, cluster, for_each_tile);
  } else {
    keep_registers<232>();
    const int warp = warp_index() - kGroupWarps;
    Writer writer(gemm, shared.staging[warp]);
    typename Storage::Turn turn;
    wait_for_inputs();
    for_each_tile([&](Corner tile) {
      typename Storage::Sums sums;
      writer.begin(sums.values, tile.moved(16 * warp, 0));
      shared.multiply(
          gemm, sums, sources.steps, turn, [&](auto used) { shared.ring.release(used, cluster); },
          [&] { writer.advance(); });
      writer.take(sums.values, tile.moved(16 * warp, 0));
    });
    writer.finish();
  }
#endif
}

template <class Kind, int kColumns>
void run(const Gemm& gemm, const GemmPlan& plan, const Queue& queue) {
  const int cluster = plan.cluster;
  const TileOrder tiles(gemm, cluster * kGroups * kGroupRows, kColumns);
  const unsigned blocks = std::min(tiles.count, queue.gpu.sm_count / cluster) * cluster;
  const auto run_with = [&]<class Writer>() {
    launch(queue, kernel<Kind, kColumns, Writer>,
           {blocks, kBlockThreads<kGroups>, kPanelStorageBytes<Shared<Kind, kColumns, Writer>>,
            cluster > 1 ? cluster : 0},
           Sources(gemm, plan, cluster), tiles, cluster, gemm);
  };
  using enum GemmPlan::Writer;
  if constexpr (kColumns % 64 == 0) {  // the plan gives this writer no other widths
    if (plan.writer == general) return run_with.template operator()<GeneralWriter<kColumns, SumOf<Kind>>>();
  }
  if constexpr (std::is_same_v<Kind, WideFloats>) {
    if (plan.writer == adding) return run_with.template operator()<AddingWriter<kColumns>>();
  }
  if (plan.writer == fusing) return run_with.template operator()<RoundingWriter<kColumns, Kind, true>>();
  run_with.template operator()<RoundingWriter<kColumns, Kind, false>>();
}

template <int kColumns = 256>
void run_any_width(const Gemm& gemm, const GemmPlan& plan, const Queue& queue) {
  if constexpr (kColumns > 64) {
    if (plan.tile_columns < kColumns) return run_any_width<kColumns - 32>(gemm, plan, queue);
  }
  run<WideFloats, kColumns>(gemm, plan, queue);
}

}  // namespace treadle::cuda::hopper::persistent
