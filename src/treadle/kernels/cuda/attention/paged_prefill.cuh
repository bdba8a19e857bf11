// Attention for many queries of a sequence at once: the forward passes of tiled.cuh and pipelined.cuh, with
// keys from the cache's pages. The batch's own are there already, and its prepared queries in the workspace.
#pragma once

#include <treadle/kernels/cuda/attention/paged_cache.cuh>
#include <treadle/kernels/cuda/attention/pipelined.cuh>
#include <treadle/kernels/cuda/attention/tiled.cuh>

namespace treadle::cuda::attention::prefill {

/// Up to kRows rows of one sequence, for one head. Sequences of one row are left to the decoding kernel.
template <int kRows>
struct Rows {
  /// At least as many as there are, for each head.
  static int most(const AttentionArgs& args) {
    const int others = args.rows - args.longest_sequence - (args.sequences - 1);  // rows after their firsts
    return ceil_div(args.longest_sequence, kRows) + std::min(others, args.sequences - 1) + others / kRows;
  }

  /// By whole warps. Late rows see the most keys, so they come first.
  __device__ Rows(const AttentionArgs& args, int index) {
    for (int base = 0; base < args.sequences && count == 0; base += kWarpLanes) {
      const int start = args.sequence_starts[min(base + lane_index(), args.sequences)];
      const int end = args.sequence_starts[min(base + lane_index() + 1, args.sequences)];
      const int tiles = end - start > 1 ? ceil_div(end - start, kRows) : 0;
      const int through = scan_lanes(tiles);
      if (const unsigned past = __ballot_sync(0xFFFFFFFF, through > index)) {
        first = __shfl_sync(0xFFFFFFFF, start + (through - 1 - index) * kRows, __ffs(past) - 1);
        count = min(kRows, __shfl_sync(0xFFFFFFFF, end, __ffs(past) - 1) - first);
      }
      index -= __shfl_sync(0xFFFFFFFF, through, kWarpLanes - 1);
    }
    page_start = args.page_starts[first];
    band = Band::causal(count, page_start < 0 ? 0 : args.positions[first] + count, args.window);
  }

  int first = 0;
  int count = 0;  // none past the last tile
  int page_start;
  Band band;
};

/// The grid is (heads, tiles of rows). With heads of 256, Turing has not one register to spare.
template <class T, int kDims>
__global__ void __launch_bounds__(tiled::kThreads)
    tiled_kernel(const __grid_constant__ AttentionArgs args, int size, float soft_cap, int stages) {
  using tiled::kThreads;
  auto& shared = dynamic_shared<tiled::Forward<T, kDims>>();
  begin_kernel();
  const Rows<tiled::kRows> rows(args, blockIdx.y);
  if (rows.count == 0) return;
  const int head = blockIdx.x;
  const int64_t first_head = int64_t{rows.first} * args.heads + head;
  const KeyRows<uint16_t> cache(args, rows.page_start, head / (args.heads / args.cache.kv_heads));
  shared.queries.template fill_async<kThreads>(
      reinterpret_cast<uint16_t*>(args.workspace) + first_head * size, args.heads * size, rows.count, size);

  float sums[kDims / 2] = {};
  const auto load = [&](auto& stage, int first_key) {
    const uint16_t* keys = cache[first_key];
    const int dims = __shfl_sync(0xFFFFFFFF, size, 0);  // or each row's offset would be kept in a register
    stage.keys.template fill_async<kThreads>(keys, dims, rows.band.columns - first_key, dims);
    stage.values.template fill_async<kThreads>(keys + kPageTokens * dims, dims, rows.band.columns - first_key,
                                               dims);
  };
  shared.attend(sums, rows.band, 0, args.scale, soft_cap, stages, load).finish(sums);

  const Rows<tiled::kRows> again(args, blockIdx.y);  // rather than keep it through the loop
  const int dims = args.cache.head_size, row = 16 * warp_index(), count = again.count - row;
  const int64_t stride = args.heads * dims, start = (again.first + row) * stride + head * dims;
  if (args.out.dtype == args.cache.dtype)
    return tiled::store<T>(sums, 1, static_cast<uint16_t*>(args.out.data) + start, stride, count, dims);
#pragma unroll
  for (int i = 0; i < kDims / 2; ++i) {
    const int down = fragment_row() + 8 * half_of(i), dim = fragment_column() + column_of(i);
    if (down < count && dim < dims) store_float(args.out, start + down * stride + dim, sums[i]);
  }
}

/// By a warpgroup: starts copying 64 rows of a tile, of which those past `rows` are zeros. The tile copier
/// can neither follow a page's address nor blank its stale rows.
template <int kTokens, int kDims>
__device__ inline void fill_async(pipelined::Tile<kTokens, kDims>& tile, int first_row, const uint16_t* from,
                                  int row_stride, int rows) {
  const int row = threadIdx.x % hopper::kGroupThreads / 8, piece = threadIdx.x % 8;
  from += row * row_stride + 8 * piece;
#pragma unroll
  for (int down = 0; down < kPageTokens; down += hopper::kGroupThreads / 8) {
#pragma unroll
    for (int panel = 0; panel < kDims / pipelined::kPanelDims; ++panel) {
      copy_async(&tile.panels[panel].bytes[first_row + down + row][(piece ^ row % 8) * kVectorBytes],
                 from + down * row_stride + panel * pipelined::kPanelDims, down + row < rows);
    }
  }
}

/// For Hopper, and exact heads. The grid is the same.
template <class T, int kDims>
__global__ void __launch_bounds__(pipelined::kThreads, 1)
    pipelined_kernel(const __grid_constant__ AttentionArgs args) {
#if TREADLE_HAS_WGMMA
  using namespace pipelined;
  using Storage = Forward<kDims>;
  auto& shared = panel_storage<Storage>();
  release_next_kernel();
  if (threadIdx.x == 0) {
    const auto start = [](auto& ring) {
      for (Barrier& full : ring.full) full.start(kGroupThreads);
      for (Barrier& empty : ring.empty) empty.start(kGroups);
    };
    start(shared.query_ring), start(shared.key_ring), start(shared.value_ring), shared.fence.start();
  }
  const Rows<kRows> rows(args, blockIdx.y);
  if (rows.count == 0) return;
  const int head = blockIdx.x, stride = args.heads * kDims;
  const int64_t start = (int64_t{rows.first} * args.heads + head) * kDims;
  __syncthreads();

  const auto fetch = [&] {
    const Band::Tiles tiles = rows.band.template tiles_for<Storage::kKeys>(0, kRows);
    if (tiles.count == 0) return;
    const KeyRows<uint16_t> cache(args, rows.page_start, head / (args.heads / args.cache.kv_heads));
    const uint16_t* queries = reinterpret_cast<uint16_t*>(args.workspace) + start;
    wait_for_inputs();
#pragma unroll 1
    for (int row = 0; row < kRows; row += kPageTokens)
      fill_async(shared.queries[0], row, queries + row * stride, stride, rows.count - row);
    commit_copies();
    // Each tile is announced once the next is on its way.
    Barrier* unannounced = &shared.query_ring.full[0];
    typename Storage::Turn turn;
    shared.for_each_fetch(tiles, turn, [&](auto& stages, auto& ring, auto at, bool is_value, int first_key) {
      ring.await_room(at);
#pragma unroll
      for (int row = 0; row < Storage::kKeys; row += kPageTokens) {
        const int key = first_key + row;
        const bool is_seen = key < rows.band.columns && key + kPageTokens > rows.band.low;
        fill_async(stages[at.stage], row,
                   is_seen ? cache[key] + (is_value ? kPageTokens * kDims : 0) : queries, kDims,
                   is_seen ? rows.band.columns - key : 0);
      }
      commit_copies();
      wait_for_copies<1>(), publish_to_copier();
      unannounced->arrive();
      unannounced = &ring.full[at.stage];
    });
    wait_for_copies<0>(), publish_to_copier();
    unannounced->arrive();
  };
  if (const int group = group_index(); group == kGroups) {
    keep_registers<40>();
    fetch();
  } else {
    keep_registers<232>();
    wait_for_inputs();
    Worker<T, kDims> worker(shared, group);
    worker.attend(rows.band, 0, args.scale, [&](auto& sums, auto& softmax, int row, Strip& strip) {
      softmax.finish(sums);
      store<T>(sums, strip, static_cast<uint16_t*>(args.out.data) + start + row * stride, stride,
               rows.count - row, kDims);
    });
  }
#endif
}

template <class T, int kDims>
void run_padded(const AttentionArgs& args, const Queue& queue) {
  if (queue.gpu.has_wgmma && is_exact(args) && args.soft_cap == 0 && args.out.dtype == args.cache.dtype) {
    const dim3 blocks(args.heads, Rows<pipelined::kRows>::most(args));
    return launch(queue, pipelined_kernel<T, kDims>,
                  {blocks, pipelined::kThreads, hopper::kPanelStorageBytes<pipelined::Forward<kDims>>}, args);
  }
  const tiled::Staging<tiled::Forward<T, kDims>> staging(queue.gpu);
  const dim3 blocks(args.heads, Rows<tiled::kRows>::most(args));
  // Started early, its blocks would crowd onto the first SMs that fall idle.
  launch({queue.stream, queue.gpu}, tiled_kernel<T, kDims>, {blocks, tiled::kThreads, staging.bytes}, args,
         args.cache.padded_head_size(), args.soft_cap / args.scale, staging.stages);
}

template <class T>
void run(const AttentionArgs& args, const Queue& queue) {
  const int size = args.cache.head_size;
  (size <= 64 ? run_padded<T, 64> : size <= 128 ? run_padded<T, 128> : run_padded<T, 256>)(args, queue);
}

}  // namespace treadle::cuda::attention::prefill
