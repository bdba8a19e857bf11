// How attention over the paged cache is shared among blocks. Pure host code. A plan depends on the batch's
// size and never on the sequences' lengths, so that a recorded launch serves any context.
#pragma once

#include <algorithm>
#include <bit>

#include <treadle/kernels/args.hpp>
#include <treadle/kernels/cuda/gpu_limits.hpp>

namespace treadle::cuda::attention {

/// Whether heads have a size that the kernels are compiled for, and every array suits vectors.
inline bool is_exact(const kernels::AttentionArgs& args) {
  uintptr_t addresses = 0;
  for (const void* array : std::initializer_list<const void*>{args.qkv.data, args.out.data, args.rotary_table,
                                                              args.norms.query_weight, args.norms.key_weight})
    addresses |= reinterpret_cast<uintptr_t>(array);
  const int size = args.cache.head_size;
  return (size == 64 || size == 128 || size == 256) && addresses % 16 == 0;
}

/// Sequences with several rows go to the prefill kernels, which need tensor cores.
inline bool prefills(const kernels::AttentionArgs& args) {
  return args.longest_sequence > 1 && args.cache.dtype != DType::f32;
}

namespace decode {

/// The most warps in a block, and blocks in a cluster.
inline constexpr int kMostParts = 4;

/// A softmax over some of a head's keys is its weighted sums, then its largest score and total weight,
/// padded.
TREADLE_INLINE constexpr int part_floats(int dims) { return dims + 4; }

/// A unit is one row's queries of one KV head, or as many of them as a warp takes. Each has `splits`
/// clusters.
struct Plan {
  Plan(const kernels::AttentionArgs& args, const GpuLimits& gpu)
      : dims(is_exact(args) ? args.cache.head_size : kernels::kMaxHeadSize),
        size(args.cache.padded_head_size()),
        group(args.heads / args.cache.kv_heads),
        unit_heads(std::min(group, args.cache.dtype == DType::f32 ? 1 : 8)),
        group_units(ceil_div(group, unit_heads)),
        appends(args.longest_sequence <= 1 || prefills(args)),
        takes_lone_rows(prefills(args)),
        rows(takes_lone_rows ? args.sequences : args.rows) {
    // One block to an SM, where they are few. Any more would queue, and hold back the next kernel's start.
    const int64_t units = int64_t{rows} * args.cache.kv_heads * group_units;
    const auto share = static_cast<unsigned>(std::clamp<int64_t>(gpu.sm_count / units, 1, 128));
    if (gpu.has_wgmma) cluster = static_cast<int>(std::min(std::bit_floor(share), unsigned{kMostParts}));
    splits = std::min(static_cast<int>(share) / cluster, 32);
    if (units > 3 * gpu.sm_count) warps = 2;
    prefetches = 2 * units <= 3 * gpu.sm_count;
    workspace_floats = splits > 1 ? units * splits * unit_heads * part_floats(dims) : 0;
  }

  int dims;   // of a head, on chip
  int size;   // and in the cache
  int group;  // the query heads of a KV head
  int unit_heads;
  int group_units;
  bool appends;          // stores each row's key and value, and reads the cache before its wait
  bool takes_lone_rows;  // only those that are alone in their sequence
  int rows;
  int warps = kMostParts;
  int cluster = 1;
  int splits = 1;
  bool prefetches;  // each warp's next tile but one into L2, where registers cannot keep enough in flight
  int64_t workspace_floats;
};

}  // namespace decode
}  // namespace treadle::cuda::attention
