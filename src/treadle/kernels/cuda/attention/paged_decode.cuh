// Attention for one query to a sequence, as in decoding, where latency and bandwidth matter and arithmetic
// does not. The queries of a KV head go together, so its keys and values are read once.
//
// Tiles of keys are dealt to the warps of a cluster in turn, and each warp loads its first before the
// previous kernel has finished. A short context then costs one round of loads for the row's own heads, and
// merges through shared memory. A long one is split among clusters, and the last of them to finish merges
// them all.
#pragma once

#include <treadle/kernels/cuda/attention/paged_merge.cuh>
#include <treadle/kernels/cuda/attention/paged_warp.cuh>

namespace treadle::cuda::attention::decode {

/// The tiles that fall to this block's cluster. A short context leaves some of the grid without any.
struct Share {
  __device__ Share(const Plan& plan, int first_tile, int end_tile) {
    // Merging through global memory costs more than a second tile for each warp, and less than a third.
    const int tiles = end_tile - first_tile, warps = plan.cluster * plan.warps;
    const int split_tiles = tiles <= 2 * warps ? 2 * warps : max(warps, ceil_div(tiles, plan.splits));
    splits = max(1, ceil_div(tiles, split_tiles));
    begin = first_tile + static_cast<int>(blockIdx.z) * split_tiles;
    end = min(end_tile, begin + split_tiles);
    blocks = max(1, min(plan.cluster, ceil_div(end - begin, plan.warps)));
  }

  int begin, end;
  int splits;  // that have tiles
  int blocks;  // of this cluster, likewise
};

/// Reads 16 bytes where they are written in the source, ahead of wait_for_inputs, or gives zeros.
__device__ inline uint4 load_piece(const void* from, bool wanted) {
#if defined(__CUDACC__)
  return stream_vector(from, wanted);
#else
  return wanted ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

__device__ inline void prefetch_run([[maybe_unused]] const void* from, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#endif
}

/// The grid is (rows * cluster, units of a row, splits). Shared memory holds the unit's queries, key and
/// value, then the parts of each warp, then those of each block in the cluster.
template <class T, class Shape, int kDims = Shape::kDims>
__global__ void __launch_bounds__(kMostParts* kWarpLanes, kDims <= 128 ? 3 : 2)
    kernel(const __grid_constant__ AttentionArgs args, const __grid_constant__ Plan plan,
           uint32_t* arrivals) {
  using Warp = WarpAttention<T, kDims>;
  constexpr int kKeys = Warp::kKeys;
  auto* staged = &dynamic_shared<StagedHead<T, kDims>>();
  auto* warp_parts = reinterpret_cast<float*>(staged + plan.unit_heads + 2);

  release_next_kernel();
#if TREADLE_HAS_WGMMA
  __shared__ hopper::Barrier landed;
  if (plan.cluster > 1) {
    if (threadIdx.x == 0) landed.start(1), hopper::publish_barriers();
    __syncthreads();
    __cluster_barrier_arrive_relaxed();
  }
#endif
  if (!plan.appends) wait_for_inputs();
  const int rank = static_cast<int>(blockIdx.x) & (plan.cluster - 1);
  const int index = static_cast<int>(blockIdx.x) >> __popc(plan.cluster - 1);
  const int row = plan.takes_lone_rows ? args.sequence_starts[index] : index;
  // Were no block to wait, the next kernel could overtake the one before this.
  if (plan.takes_lone_rows && args.sequence_starts[index + 1] != row + 1) return wait_for_inputs();
  const int page_start = args.page_starts[row];
  const int position = args.positions[row];
  const int oldest = args.oldest_visible(position);
  const Share share = page_start < 0 ? Share(plan, 0, 0) : Share(plan, oldest / kKeys, position / kKeys + 1);
  if (static_cast<int>(blockIdx.z) >= share.splits || rank >= share.blocks) return;

  const int kv_head = static_cast<int>(blockIdx.y) / plan.group_units;
  const int earlier_heads = static_cast<int>(blockIdx.y) % plan.group_units * plan.unit_heads;
  const int first_head = kv_head * plan.group + earlier_heads;
  const int heads = min(plan.unit_heads, plan.group - earlier_heads);
  const int size = Shape::kExact ? kDims : plan.size;
  const int to_values = kPageTokens * size;
  const KeyRows<T> cache(args, page_start, kv_head);

  // Earlier steps wrote the cache, so it need not wait for this one's projections. What a tile has besides is
  // never read, since a stale NaN would survive its zero weight.
  Warp warp;
  const int step = share.blocks * plan.warps * kKeys;
  const int end = min(share.end * kKeys, plan.appends ? position : position + 1);
  const auto loader = [&](int first, int offset) {
    const T* tile = first < end ? cache[first] + offset : nullptr;
    return [=](uint4& piece, int key, int dim) {
      piece = load_piece(tile + (key * size + dim), first + key >= oldest && first + key < end && dim < size);
    };
  };
  const auto prefetch = [&](int first) {
    if (!plan.prefetches || first >= end || lane_index() >= 2) return;
    prefetch_run(cache[first] + lane_index() * to_values,
                 min(kKeys, end - first) * size * static_cast<int>(sizeof(T)));
  };
  // Through a shuffle, which tells the compiler that the whole warp agrees.
  const int warp_in_block = __shfl_sync(0xFFFFFFFF, warp_index(), 0);
  int first = (share.begin + rank * plan.warps + warp_in_block) * kKeys;
  warp.for_each_key_piece(loader(first, 0));
  warp.for_each_value_piece(loader(first, to_values));
  prefetch(first + step);
  const bool stores =
      plan.appends && page_start >= 0 && (blockIdx.z | earlier_heads) == 0 && rank == share.blocks - 1;
  T* slot = stores && warp_index() < 2 ? cache[position] + warp_index() * to_values : nullptr;
#if TREADLE_HAS_WGMMA
  if (share.blocks > 1) {
    if (rank == 0 && threadIdx.x == 0)
      landed.arrive_expecting(share.blocks * heads * Quad<Shape>::kSentBytesPerHead);
    __cluster_barrier_wait();
  }
#endif

  constexpr int kHeadLanes = HeadShare<Shape>::kLanes;
  const int own_heads = plan.appends ? heads + 2 : heads;
#pragma unroll 1
  for (int lane = warp_in_block * kWarpLanes; lane < own_heads * kHeadLanes; lane += blockDim.x) {
    const int i = static_cast<unsigned>(lane + lane_index()) / kHeadLanes;
    const int head =
        i < heads ? first_head + i : args.heads + kv_head + (i > heads ? args.cache.kv_heads : 0);
    const HeadShare<Shape> own(args, row, head);
    if (i < own_heads) own.store(staged[i].values, kDims);
  }
  wait_for_inputs();
  __syncthreads();

#pragma unroll 1
  for (; first < share.end * kKeys; first += step) {
    const bool has_own = plan.appends && first + kKeys > position;
    const auto insert = [&](int i) {
      return [&, i](uint4& piece, int key, int dim) {
        if (first + key == position) piece = staged[i].piece(dim);
      };
    };
    if (has_own) warp.for_each_key_piece(insert(heads));
    warp.weigh(staged, heads, args,
               [&](int key) { return first + key >= oldest && first + key <= position; });
    const bool goes_on = first + step < share.end * kKeys;
    if (goes_on) warp.for_each_key_piece(loader(first + step, 0));
    if (has_own) warp.for_each_value_piece(insert(heads + 1));
    warp.add_values();
    if (!goes_on) break;
    warp.for_each_value_piece(loader(first + step, to_values));
    prefetch(first + 2 * step);
  }
  warp.store(warp_parts + warp_in_block * part_floats(kDims), heads);
  __syncthreads();

  const auto for_each_quad = [&](auto visit) {
#pragma unroll 1
    for (int i = threadIdx.x; i < heads * Quad<Shape>::kPerHead; i += blockDim.x) visit(Quad<Shape>(i));
  };
  const auto store_own = [&] {
    constexpr int kPieceDims = kVectorBytes / sizeof(T);
#pragma unroll
    for (int pass = 0; pass < kDims; pass += kWarpLanes * kPieceDims) {
      if (const int dim = pass + lane_index() * kPieceDims; slot != nullptr && dim < size)
        *reinterpret_cast<uint4*>(slot + dim) = staged[heads + warp_index()].piece(dim);
    }
  };
  const float* parts = warp_parts;
  int part_count = plan.warps;
#if TREADLE_HAS_WGMMA
  if (share.blocks > 1) {
    float* block_parts = warp_parts + plan.unit_heads * kMostParts * part_floats(kDims);
    for_each_quad([&](Quad<Shape> quad) {
      quad.template merge<kMostParts>(warp_parts, kMostParts, 0, plan.warps).send(block_parts, rank, landed);
    });
    if (rank > 0) return store_own();
    parts = block_parts, part_count = share.blocks;
    landed.wait(0);
  }
#endif
  const int unit = index * gridDim.y + blockIdx.y;
  const int64_t first_output = int64_t{row} * args.heads + first_head;
  const auto split_parts = [&] {
    return args.workspace + unit * plan.unit_heads * plan.splits * part_floats(kDims);
  };
  for_each_quad([&](Quad<Shape> quad) {
    quad.template merge<kMostParts>(parts, kMostParts, 0, part_count);
    share.splits == 1 ? quad.finish(args, first_output) : quad.store(split_parts(), plan.splits, blockIdx.z);
  });
  store_own();
  if (share.splits == 1 || !is_last_split(arrivals + unit, share.splits)) return;
  for_each_quad([&](Quad<Shape> quad) {
    constexpr int kBatch = 16;
#pragma unroll 1
    for (int split = 0; split < share.splits; split += kBatch)
      quad.template merge<kBatch>(split_parts(), plan.splits, split, share.splits);
    quad.finish(args, first_output);
  });
}

/// `arrivals` is one zeroed counter for each SM, and is left zeroed.
template <class T>
void run(const AttentionArgs& args, const Plan& plan, uint32_t* arrivals, const Queue& queue) {
  visit_shape(args, [&]<class Shape>(Shape) {
    const int cluster = plan.cluster > 1 ? plan.cluster : 0;
    const int parts = (cluster > 0 ? 2 : 1) * kMostParts * plan.unit_heads;
    const auto bytes = static_cast<int>((plan.unit_heads + 2) * sizeof(StagedHead<T, Shape::kDims>) +
                                        parts * part_floats(Shape::kDims) * sizeof(float));
    const dim3 blocks(plan.rows * plan.cluster, args.cache.kv_heads * plan.group_units, plan.splits);
    launch(queue, kernel<T, Shape>, {blocks, plan.warps * kWarpLanes, bytes, cluster}, args, plan, arrivals);
  });
}

}  // namespace treadle::cuda::attention::decode
