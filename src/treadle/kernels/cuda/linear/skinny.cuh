// A product with few rows, as in decoding. Two things matter: to keep weights arriving from memory, and to
// need little time between the previous kernel's end and this one's.
//
// Each SM has one block, which takes tiles of 16 weight rows. A team of warps shares a tile's columns, and
// the block adds up the warps' sums after each round of tiles.
#pragma once

#include <treadle/kernels/cuda/linear/skinny_outputs.cuh>
#include <treadle/kernels/cuda/linear/skinny_sums.cuh>

namespace treadle::cuda::skinny {

/// Waits for x, and brings it into shared memory. The whole block calls this; `meanwhile` runs while x is on
/// its way.
template <class Chunk, int kVectors = kHeldVectors>
__device__ inline void stage_inputs(const kernels::LinearArgs& args, const Plan& plan, uint8_t* shared,
                                    auto meanwhile) {
  if constexpr (kVectors > 1) {
    if (plan.thread_vectors <= kVectors / 2)
      return stage_inputs<Chunk, kVectors / 2>(args, plan, shared, meanwhile);
  }
  HeldInputs<Chunk, kVectors> held(args, plan, shared + plan.inputs_byte);
  wait_for_inputs();
  held.load();
  meanwhile();
  if (plan.fuses_norm) {
    held.normalize(args.norm, plan.column_share, reinterpret_cast<const float4*>(shared + plan.norm_byte));
  } else {
    held.copy();
  }
  __syncthreads();
}

/// The sum of a team's parts, which lie `stride` apart.
__device__ inline float2 total_of(const float2* part, int count, int stride) {
  float2 totals[2] = {};
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp, part += stride) {
    if (warp < count) totals[warp % 2].x += part->x, totals[warp % 2].y += part->y;
  }
  return {totals[0].x + totals[1].x, totals[0].y + totals[1].y};
}

template <class Chunk, int kRows>
inline constexpr bool kIsStaged = kRows * sizeof(typename Chunk::Input) <= 2 * kMaxStagedRows;

/// The bound keeps registers free for the kernels that follow.
template <class Chunk, int kRows>
__global__ void __launch_bounds__(kThreads, !kIsStaged<Chunk, kRows>         ? 1
                                            : kHasBlocks<Chunk> && kRows > 1 ? 2
                                                                             : 3)
    kernel(const __grid_constant__ kernels::LinearArgs args, const __grid_constant__ Plan plan,
           bool starts_early) {
  using Outputs = OutputPair<std::is_same_v<Chunk, PlainChunk<Float8>>>;
  using Inputs = std::conditional_t<kIsStaged<Chunk, kRows>, StagedInputs, DirectInputs>;
  constexpr int kPairs = kChunkRows / 2;
  const int rows = kRows == 1 ? 1 : static_cast<int>(args.rows);
  const int outputs = static_cast<int>(args.weight.rows);
  const int tile_pairs = rows * kPairs;
  uint8_t* shared = &dynamic_shared<uint8_t>();
  auto* parts = reinterpret_cast<float2*>(shared + plan.sums_byte);  // [turns, teams, team_warps, tile_pairs]
  const auto tile_of = [](int index) { return static_cast<int>(index * gridDim.x + blockIdx.x); };
  const int turn_tiles = plan.teams * gridDim.x;
  const int round_tiles = plan.round_turns * turn_tiles;

  // In each round, this thread finishes a pair of outputs of one row and one tile.
  const int my_tile = threadIdx.x / tile_pairs, my_pair = threadIdx.x % tile_pairs;
  const bool finishes = my_tile < plan.round_turns * plan.teams;
  int my_output = finishes ? tile_of(my_tile) * kChunkRows + my_pair % kPairs * 2 : outputs;
  Outputs pair(args, my_pair / kPairs, my_output);

  const int team = warp_index() / plan.team_warps, member = warp_index() % plan.team_warps;
  int tile = team < plan.teams ? tile_of(team) : plan.tiles;
  if (plan.fuses_norm) fetch_norm(args, reinterpret_cast<float*>(shared + plan.norm_byte));
  WeightStream weights(args.weight, {tile, turn_tiles, plan.tiles}, {member, plan.team_warps, plan.chunks},
                       reinterpret_cast<Chunk*>(shared) + warp_index() * plan.stages, plan.stages,
                       starts_early);
  if (warp_index() == 0) release_next_kernel();  // only now, so that memory serves the kernels in their order

  const Inputs inputs(args, plan, shared);
  if constexpr (kIsStaged<Chunk, kRows>) {
    if (plan.fuses_norm) weights.front();  // and so the norm's parameters
    stage_inputs<Chunk>(args, plan, shared, [&] { pair.load_residual(args); });
  } else {
    wait_for_inputs();
    pair.load_residual(args);
  }

  for (int round = blockIdx.x;;) {
#pragma unroll 1
    for (int turn = 0; turn < plan.round_turns && tile < plan.tiles; ++turn, tile += turn_tiles) {
      WarpSums<typename Chunk::Input, kRows> sums;
#pragma unroll 1
      for (int chunk = member; chunk < plan.chunks; chunk += plan.team_warps) {
        sums.add(weights.front(), inputs, chunk * Chunk::kSteps * kStepBytes);
        weights.advance();
      }
      sums.store(parts + (turn * plan.teams * plan.team_warps + warp_index()) * tile_pairs, rows);
    }
    __syncthreads();
    if (my_output < outputs)
      pair.write(args, total_of(parts + my_tile * plan.team_warps * tile_pairs + my_pair, plan.team_warps,
                                tile_pairs));
    if ((round += round_tiles) >= plan.tiles) return;
    pair = Outputs(args, my_pair / kPairs, my_output += round_tiles * kChunkRows);
    pair.load_residual(args);
    __syncthreads();
  }
}

/// Puts inputs that are too large to stage in the order that blocks want.
static __global__ void reorder_kernel(const uint4* from, uint32_t* to, int vectors) {
  begin_kernel();
  if (const auto index = static_cast<int>(first_item()); index < vectors)
    put_vector<true>(to, index, from[index]);
}

template <class Chunk>
void run(kernels::LinearArgs args, const Plan& plan, const Queue& queue) {
  if constexpr (kHasBlocks<Chunk>) {
    if (!plan.stages_inputs) {
      const auto vectors = static_cast<int>(args.rows * plan.row_bytes / kVectorBytes);
      launch(queue, reorder_kernel, thread_for_each(vectors), static_cast<const uint4*>(args.x.data),
             static_cast<uint32_t*>(args.workspace), vectors);
      args.x.data = args.workspace;
    }
  }
  const auto run_for = [&]<int kRows>() {
    launch(queue, kernel<Chunk, kRows>, {static_cast<unsigned>(plan.blocks), kThreads, plan.shared_bytes},
           args, plan, queue.overlap);
  };
  if constexpr (std::is_same_v<Chunk, PlainChunk<float>>) {
    return plan.stages_inputs ? run_for.template operator()<1>() : run_for.template operator()<kMaxF32Rows>();
  } else {
    if constexpr (kHasBlocks<Chunk>) {
      if (plan.stages_inputs && args.rows == 1) return run_for.template operator()<1>();
    }
    if (plan.stages_inputs) return run_for.template operator()<kMaxStagedRows>();
    if constexpr (!kHasBlocks<Chunk>) {  // of which there are many kernels already
      if (args.rows <= 16) return run_for.template operator()<16>();
    }
    run_for.template operator()<kMaxRows>();
  }
}

}  // namespace treadle::cuda::skinny
