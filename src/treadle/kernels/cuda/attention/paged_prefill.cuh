// Attention for many queries of a sequence at once: the forward passes of tiled.cuh and pipelined.cuh, with
// keys from the cache's pages. The batch's own are there already, and its prepared queries in the workspace.
#pragma once

#include <treadle/kernels/cuda/attention/paged_cache.cuh>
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

/// The grid is (heads, tiles of rows). Values worked out on the host take no registers, of which none is
/// spare.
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
    stage.keys.template fill_async<kThreads>(keys, size, rows.band.columns - first_key, size);
    stage.values.template fill_async<kThreads>(keys + kPageTokens * size, size, rows.band.columns - first_key,
                                               size);
  };
  shared.attend(sums, rows.band, 0, args.scale, soft_cap, stages, load).finish(sums);

  const int dims = args.cache.head_size, row = 16 * warp_index();
  const int64_t stride = args.heads * dims, start = first_head * dims + row * stride;
  if (args.out.dtype == args.cache.dtype)
    return tiled::store<T>(sums, 1, static_cast<uint16_t*>(args.out.data) + start, stride, rows.count - row,
                           dims);
#pragma unroll
  for (int i = 0; i < kDims / 2; ++i) {
    const int down = fragment_row() + 8 * half_of(i), dim = fragment_column() + column_of(i);
    if (row + down < rows.count && dim < dims) store_float(args.out, start + down * stride + dim, sums[i]);
  }
}

template <class T, int kDims>
void run_padded(const AttentionArgs& args, const Queue& queue) {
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
