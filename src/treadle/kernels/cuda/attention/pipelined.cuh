// Attention's forward pass on Hopper (FlashAttention-3's scheme). One thread fetches, and each of two
// warpgroups takes 64 queries. The softmax would idle the tensor cores, so it is hidden twice over: behind
// the warpgroup's own product with the previous values, and behind the other warpgroup's turn.
#pragma once

#include <treadle/kernels/cuda/attention/panels.cuh>

namespace treadle::cuda::attention::pipelined {

/// Weights may grow to 2^8 before the sums are rescaled, which then all but never happens.
inline constexpr float kSlack = 8;

/// A block's shared memory, wherever its tiles come from.
template <int kHeadSize>
struct Forward {
  static constexpr int kKeys = kHeadSize <= 128 ? 128 : 64;
  static constexpr int kQueryStages = kHeadSize <= 128 ? 2 : 1;
  static constexpr int kStages = kHeadSize <= 64 ? 3 : 2;
  using QueryTurn = typename Ring<kQueryStages>::Turn;
  using Turn = typename Ring<kStages>::Turn;

  /// Calls `fetch(stages, ring, turn, is_value, first key)` in the order that `attend` wants them. Keys run a
  /// tile ahead of values, as their products do.
  template <class Fetch>
  __device__ void for_each_fetch(Band::Tiles tiles, Turn& turn, Fetch fetch) {
    int tile = tiles.first + tiles.count - 1;
    fetch(keys, key_ring, turn, false, tile * kKeys);
#pragma unroll 1
    for (; tile >= tiles.first; --tile, turn = turn.next()) {
      if (tile > tiles.first) fetch(keys, key_ring, turn.next(), false, (tile - 1) * kKeys);
      fetch(values, value_ring, turn, true, tile * kKeys);
    }
  }

  Tile<kRows, kHeadSize> queries[kQueryStages];
  Tile<kKeys, kHeadSize> keys[kStages], values[kStages];
  Strip strips[kGroups * kGroupWarps];
  Ring<kQueryStages> query_ring;
  Ring<kStages> key_ring, value_ring;
  SchedulingFence fence;
};

/// One of the warpgroups that multiply.
template <class T, int kHeadSize>
class Worker {
  using Storage = Forward<kHeadSize>;
  static constexpr int kKeys = Storage::kKeys;

 public:
  __device__ Worker(Storage& shared, int group)
      : shared_(shared),
        group_(group),
        my_turn_{1 + group, 2 * kGroupThreads},
        next_turn_{1 + (group + 1) % kGroups, 2 * kGroupThreads} {
    if (group == kGroups - 1) next_turn_.arrive();
  }

  /// Takes the block's next tile of queries, from `first_row` of the band. Each warp ends by calling
  /// `finish(sums, softmax, its first row, its strip)`.
  template <class Finish>
  __device__ void attend(const Band& band, int first_row, float scale, Finish finish) {
    const Band::Tiles tiles = band.tiles_for<kKeys>(first_row, kRows);
    const int warp = __shfl_sync(0xFFFFFFFF, warp_index(), 0);
    const int row = first_row + 16 * warp;
    GroupSums<kHeadSize> sums = {};
    OnlineSoftmax softmax;
    if (tiles.count > 0) {
      const auto& queries = shared_.queries[query_turn_.stage];
      const auto weigh = [&](auto at, int tile) {
        scores_.settle();
        shared_.key_ring.release(at);
        band.mask(scores_.values, row, tile * kKeys);
        softmax.weigh(scores_.values, scale * kLog2E, kSlack);
      };
      const auto finish_values = [&] {
        wait_for_products<0>();
        sums.settle();
        shared_.value_ring.release(turn_);
        turn_ = turn_.next();
      };
      shared_.query_ring.await(query_turn_);
      shared_.key_ring.await(turn_);
      start_scores<T>(scores_, queries, group_, shared_.keys[turn_.stage]);
      wait_for_products<0>();
      weigh(turn_, tiles.first + tiles.count - 1);
      Rounded<T, kKeys / 2> weights(scores_.values);
#pragma unroll 1
      for (int tile = tiles.first + tiles.count - 2; tile >= tiles.first; --tile) {
        shared_.key_ring.await(turn_.next());
        my_turn_.arrive_and_wait();
        start_scores<T>(scores_, queries, group_, shared_.keys[turn_.next().stage]);
        shared_.value_ring.await(turn_);
        start_weighted(sums, weights, shared_.values[turn_.stage]);
        next_turn_.arrive();
        wait_for_products<1>();
        weigh(turn_.next(), tile);
        scores_.settle();
        shared_.fence.pass();
        finish_values();
        softmax.rescale(sums.values);
        weights = Rounded<T, kKeys / 2>(scores_.values);
      }
      shared_.query_ring.release(query_turn_);
      query_turn_ = query_turn_.next();
      shared_.value_ring.await(turn_);
      start_weighted(sums, weights, shared_.values[turn_.stage]);
      finish_values();
    }
    finish(sums.values, softmax, row, shared_.strips[warp]);
  }

 private:
  Storage& shared_;
  int group_;
  NamedBarrier my_turn_, next_turn_;
  typename Storage::QueryTurn query_turn_;
  typename Storage::Turn turn_;
  GroupSums<kKeys> scores_ = {};
};

struct ForwardSources {
  Source q, k, v;
};

template <class T, int kHeadSize>
__global__ void __launch_bounds__(kThreads, 1)
    forward_kernel(const __grid_constant__ Attention p, const __grid_constant__ ForwardSources sources,
                   const __grid_constant__ Schedule schedule) {
#if TREADLE_HAS_WGMMA
  using Storage = Forward<kHeadSize>;
  constexpr int kKeys = Storage::kKeys;
  auto& shared = panel_storage<Storage>();
  typename Storage::QueryTurn query_turn;
  typename Storage::Turn turn;
  if (threadIdx.x == 0)
    shared.query_ring.start(kGroups), shared.key_ring.start(kGroups), shared.value_ring.start(kGroups);
  if (threadIdx.x == 2 * kWarpLanes) shared.fence.start();
  if (threadIdx.x == kWarpLanes) prefetch(sources.q.map), prefetch(sources.k.map), prefetch(sources.v.map);
  __syncthreads();
  begin_kernel();

  const auto fetch = [&](const Sequence& sequence, int head, int first_row) {
    const Band::Tiles tiles = sequence.band.tiles_for<kKeys>(first_row, kRows);
    if (tiles.count == 0) return;
    auto& queries = shared.queries[query_turn.stage];
    queries.fetch(sources.q, sequence.queries, head, first_row,
                  shared.query_ring.claim(query_turn, sizeof queries));
    query_turn = query_turn.next();
    shared.for_each_fetch(tiles, turn, [&](auto& stages, auto& ring, auto at, bool is_value, int first_key) {
      stages[at.stage].fetch(is_value ? sources.v : sources.k, sequence.keys, head / (p.heads / p.kv_heads),
                             first_key, ring.claim(at, sizeof stages[0]));
    });
  };

  const auto work = [&](int group) {
    Worker<T, kHeadSize> worker(shared, group);
    schedule.for_each_tile<kRows>(p, [&](const Sequence& sequence, int head, int first_row) {
      worker.attend(sequence.band, first_row, p.scale, [&](auto& sums, auto& softmax, int row, Strip& strip) {
        const int rows = sequence.band.rows - row;
        softmax.finish(sums, sequence.log_sums(p, head, row), rows);
        store<T>(sums, strip, sequence.queries.in(p.out, head, row), p.out.token_stride, rows, p.head_size);
      });
    });
  };
  specialize([&] { schedule.for_each_tile<kRows>(p, fetch); }, work);
#endif
}

template <class T, int kHeadSize>
void forward(const Attention& p, const Queue& queue) {
  using Storage = Forward<kHeadSize>;
  const Schedule schedule(p, p.heads, p.most_queries(), kRows, queue.gpu.sm_count);
  const ForwardSources sources = {{p, p.q, p.heads, p.queries, kRows},
                                  {p, p.k, p.kv_heads, p.keys, Storage::kKeys},
                                  {p, p.v, p.kv_heads, p.keys, Storage::kKeys}};
  launch(queue, forward_kernel<T, kHeadSize>, {schedule.blocks, kThreads, kPanelStorageBytes<Storage>}, p,
         sources, schedule);
}

}  // namespace treadle::cuda::attention::pipelined
