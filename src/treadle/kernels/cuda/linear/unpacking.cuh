// Many rows times quantised weights, on Hopper. Only wgmma's left operand can come from registers, so this
// makes the product's transpose: each warp unpacks a panel of weights into fragments, while the tensor cores
// multiply the ones before by a stage of x.
#pragma once

#include <treadle/kernels/cuda/gemm/epilogue.cuh>
#include <treadle/kernels/cuda/linear/weight_stream.cuh>
#include <treadle/kernels/cuda/wgmma.cuh>

namespace treadle::cuda::unpacking {

inline constexpr int kThreads = kWarps * kWarpLanes;

/// The weights' rings follow it, and the finished sums take the place of both.
template <int kRows>
struct Shared {
  static constexpr int kStages = input_stages(kRows);
  using Parked = ParkedSums<kRows, kTileOutputs>;

  hopper::Panel<kRows> x[kStages];
};

/// The fragments for a stage's two steps.
template <class F>
__device__ inline void unpack(const BlockChunk<F>& chunk, int stage, uint4 (&fragments)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int step = 2 * stage + i / 2, j = i % 2 * 2;
    const LaneLevels<F> levels = chunk.levels(step);
    const LaneScalings<F> scalings = chunk.scalings(step, i % 2 * (BlockChunk<F>::kStepGroups - 1));
    const auto pair = [&](int row, int index) {
      const float2 weights = levels.weight_pair(row, index, scalings.rows[row]);
      return pack_pair<BFloat16>(weights.x, weights.y);
    };
    fragments[i] = {pair(0, j), pair(1, j), pair(0, j + 1), pair(1, j + 1)};
  }
}

/// Each split of the depth writes a matrix of `product`.
template <class F, int kRows>
__global__ void __launch_bounds__(kThreads, kRows == 64 ? 2 : 1)
    kernel(const __grid_constant__ CUtensorMap x, const __grid_constant__ kernels::Matrix weight,
           const __grid_constant__ Gemm product, const Plan plan) {
#if TREADLE_HAS_WGMMA
  using namespace hopper;
  using Storage = Shared<kRows>;
  using Chunk = BlockChunk<F>;
  constexpr int kChunkStages = Chunk::kColumns / kStageColumns;
  __shared__ Ring<Storage::kStages> ring;
  auto& shared = panel_storage<Storage>();
  const Corner tile = {static_cast<int>(blockIdx.z), static_cast<int>(blockIdx.x) * kRows,
                       static_cast<int>(blockIdx.y) * kTileOutputs};
  const int first = tile.matrix * plan.chunks_each, end = min(first + plan.chunks_each, plan.chunks);
  const int panel = tile.column / kChunkRows + warp_index();

  release_next_kernel();
  if (threadIdx.x == 0) prefetch(x), ring.start(kWarps / kGroupWarps);
  // A warp without a panel multiplies what it finds, into sums that nobody wants.
  WeightStream weights(weight, {panel, 1, panel + 1}, {first, 1, end},
                       reinterpret_cast<Chunk*>(&shared + 1) + warp_index() * plan.weight_stages,
                       plan.weight_stages, false);
  __syncthreads();
  wait_for_inputs();

  typename Ring<Storage::kStages>::Turn to_fill, turn, previous;
  const bool fetches = group_index() == 0 && is_group_leader();
  int fetched = first * Chunk::kColumns;
  const auto fetch = [&] {
    if (fetches && fetched < end * Chunk::kColumns) {
      const int bytes = min(kRows, static_cast<int>(product.rows)) * kPanelRowBytes;
      copy_panel(&shared.x[to_fill.stage], x, {fetched, tile.row}, ring.claim(to_fill, bytes));
    }
    fetched += kStageColumns, to_fill = to_fill.next();
  };
  // Two stages stay behind, so that the thread which fetches seldom waits for the other warpgroup.
#pragma unroll 1
  for (int stage = 2; stage < Storage::kStages; ++stage) fetch();

  GroupSums<kRows> sums;
  sums.clear();
  sums.settle();
#pragma unroll 1
  for (int index = first; index < end; ++index) {
    const Chunk& chunk = weights.front();
#pragma unroll
    for (int stage = 0; stage < kChunkStages; ++stage, previous = turn, turn = turn.next()) {
      uint4 fragments[4];
      unpack(chunk, stage, fragments);
      ring.await(turn);
      const Descriptor<kRows> inputs(&shared.x[turn.stage]);
      begin_products();
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums.template multiply<BFloat16, Major::depth>(fragments[i], inputs.slice(i), true);
      commit_products();
      fetch();
      wait_for_products<1>();
      if (stage > 0 || index > first) ring.release(previous);
    }
    weights.advance();
  }
  wait_for_products<0>();
  sums.settle();
  __syncthreads();

  auto& parked = reinterpret_cast<typename Storage::Parked&>(shared);
#pragma unroll
  for (int i = 0; i < kRows / 4; ++i) {
    const int from = i / 2 * 4 + i % 2;
    parked.template run<2>(i / 2 * 8 + fragment_column() + i % 2,
                           warp_index() * kChunkRows + 2 * fragment_row()) = {sums.values[from],
                                                                              sums.values[from + 2]};
  }
  __syncthreads();
  parked.write(product, tile, {static_cast<int>(threadIdx.x), kThreads});
#endif
}

/// Adds up the splits' sums, in order, and finishes them. A block takes a stretch of one row.
template <int kColumns>
__global__ void merge_kernel(const __grid_constant__ Gemm product, int splits) {
  const Corner corner = {0, static_cast<int>(blockIdx.y), static_cast<int>(blockIdx.x) * kColumns};
  const int64_t width = round_up(product.columns, 8);
  const float* parts = static_cast<const float*>(product.workspace) + corner.row * width + corner.column;
  begin_kernel();
  write_tile<kColumns>(
      product, corner, 1, {static_cast<int>(threadIdx.x), kColumns / 8}, [&]<int kCount>(int, int column) {
        SumRun<kCount> total = {};
#pragma unroll 4
        for (int split = 0; split < splits && corner.column + column < width; ++split) {
          const auto part =
              *reinterpret_cast<const SumRun<kCount>*>(parts + split * product.rows * width + column);
#pragma unroll
          for (int i = 0; i < kCount; ++i) total.values[i] += part.values[i];
        }
        return total;
      });
}

template <class F, int kRows = 256>
void run(const kernels::LinearArgs& args, const Plan& plan, const Queue& queue) {
  if constexpr (kRows > 64) {
    if (plan.tile_rows < kRows) return run<F, kRows / 2>(args, plan, queue);
  }
  Gemm whole = product_of(args);
  whole.workspace = args.workspace;
  const Gemm parts = {.rows = whole.rows, .columns = round_up(whole.columns, 8), .out = {whole.workspace}};
  const CUtensorMap x = hopper::describe_panels(
      args.x.data, 2, whole.depth,
      {args.rows, whole.depth, static_cast<int>(std::min<int64_t>(args.rows, kRows))});
  const size_t bytes = std::max(sizeof(Shared<kRows>) + kWarps * plan.weight_stages * sizeof(BlockChunk<F>),
                                sizeof(typename Shared<kRows>::Parked));
  const dim3 blocks(ceil_div(whole.rows, kRows), ceil_div(whole.columns, kTileOutputs), plan.splits);
  launch(queue, kernel<F, kRows>, {blocks, kThreads, static_cast<int>(bytes + hopper::kPanelAlignment)}, x,
         args.weight, plan.splits > 1 ? parts : whole, plan);
  if (plan.splits == 1) return;
  constexpr int kColumns = 1024;
  launch(queue, merge_kernel<kColumns>, {dim3(ceil_div(whole.columns, kColumns), whole.rows), kColumns / 8},
         whole, plan.splits);
}

}  // namespace treadle::cuda::unpacking
