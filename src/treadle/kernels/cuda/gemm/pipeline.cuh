// The main loop of Hopper's products. Two threads, one for each operand, keep a ring of stages full with the
// tile copier, and each of one or two warpgroups multiplies 64 rows of every stage.
#pragma once

#include <treadle/kernels/cuda/gemm/epilogue.cuh>
#include <treadle/kernels/cuda/gemm/operand_types.cuh>
#include <treadle/kernels/cuda/gemm/sources.cuh>
#include <treadle/kernels/cuda/wgmma.cuh>

namespace treadle::cuda::hopper {

/// Warpgroup 0 fetches, since a kernel's first instructions are the soonest to arrive.
template <int kGroups>
inline constexpr int kBlockThreads = (1 + kGroups) * kGroupThreads;

/// The steps of the depth that a block multiplies.
struct Stretch {
  int first, count;
};

/// panel_storage, through a shuffle. The compiler then keeps the address, instead of working it out in each
/// step.
template <class Storage>
__device__ inline Storage& pinned_storage() {
  const uint32_t address = __shfl_sync(0xFFFFFFFF, shared_address(&panel_storage<Storage>()), 0);
  return *static_cast<Storage*>(__cvta_shared_to_generic(address));
}

/// True in one lane. Chosen this way, its copies are issued without a loop over lanes.
__device__ inline bool is_elected() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// kBytes is the room for its stages.
template <class Kind, int kGroups, int kColumns, int kBytes>
struct Pipeline {
  static constexpr int kColumnPanels = (kColumns + kPanelLines - 1) / kPanelLines;

  struct Stage {
    Panel<kGroups * kPanelLines> a;
    Panel<kColumnPanels * kPanelLines> b;
  };

  static constexpr int kStages = kBytes / sizeof(Stage);
  using Turn = typename Ring<kStages>::Turn;
  using Sums = GroupSums<kColumns, SumOf<Kind>>;

  /// By the whole block, which must then synchronise. `readers` counts warpgroups, in every block that
  /// receives the same copies.
  __device__ void start(const Sources& sources, int readers) {
    if (threadIdx.x == 2 * kWarpLanes) prefetch(sources.a.map), prefetch(sources.b.map);
    const auto start_all = [](Barrier* barriers, int arrivals) {
#pragma unroll
      for (int stage = 0; stage < kStages; ++stage) barriers[stage].start(arrivals);
      publish_barriers();
    };
    if (threadIdx.x == 0) start_all(ring.full, 2);
    if (threadIdx.x == kWarpLanes) start_all(ring.empty, readers);
  }

  /// By warpgroup 0. `for_each_tile(visit)` passes the corner of each of the block's tiles.
  template <class ForEachTile>
  __device__ void fetch(const Sources& sources, Stretch steps, int sharers, ForEachTile for_each_tile) {
    const int warp = __shfl_sync(0xFFFFFFFF, warp_index(), 0);
    Turn turn;
    if (warp == 0 && is_elected()) {
      if (!sources.b_is_constant) wait_for_inputs();
      for_each_tile([&](Corner tile) {
        fetch_part<kColumns>(&Stage::b, sources.b, tile.matrix, tile.column, steps, sources.step_depth,
                             sharers, turn);
      });
      // The block must outlive its partner's last arrivals.
#pragma unroll 1
      for (int left = sharers > 1 ? kStages : 0; left > 0; --left, turn = turn.next()) ring.await_room(turn);
    } else if (warp == 1 && is_elected()) {
      wait_for_inputs();
      release_next_kernel();  // any sooner, and its weights would compete with ours
      for_each_tile([&](Corner tile) {
        fetch_part<kGroups * kGroupRows>(&Stage::a, sources.a, tile.matrix, tile.row, steps,
                                         sources.step_depth, 1, turn);
      });
    }
  }

  /// A lone thread takes about four cycles for an instruction, so narrow tiles go as fast as this loop is
  /// short.
  template <int kLines, class Part>
  __device__ void fetch_part(Part Stage::* part, const Source& source, int matrix, int first_line,
                             Stretch steps, int step_depth, int sharers, Turn& turn) {
    constexpr int kMostPieces = (kLines + kPanelLines - 1) / kPanelLines;
    const int wanted = min(kLines, source.lines - first_line), piece_lines = source.piece_lines;
    int lines = 0;
#pragma unroll
    for (int i = 0; i < max(kMostPieces, 2); ++i) lines += lines < wanted ? piece_lines : 0;
    const int my_line = (blockIdx.x & (sharers - 1)) * piece_lines;
    const Place by_step = source.place(0, 0, step_depth), by_line = source.place(0, 1, 0);
    Place at = source.place(matrix, first_line, steps.first * step_depth);
#pragma unroll 1
    for (int step = 0; step < steps.count; ++step, turn = turn.next(), at.x += by_step.x, at.y += by_step.y) {
      Barrier& landed = ring.claim(turn, lines * kPanelRowBytes);
#pragma unroll
      for (int i = 0; i < kMostPieces; ++i) {
        const int line = my_line + i * sharers * piece_lines;
        if (line >= wanted) break;
        void* to = (stages[turn.stage].*part).bytes[line];
        const Place from = {at.x + line * by_line.x, at.y + line * by_line.y, at.z};
        sharers == 1 ? source.copy(to, from, landed) : copy_panel(to, source.map, from, landed, 2);
      }
    }
  }

  /// Adds to `sums` the products of the next `steps` stages, at least one. `release(turn)` gives each back;
  /// `meanwhile()` runs once in each step, while the tensor cores are busy.
  template <class Release, class Meanwhile>
  __device__ void multiply(const Gemm& gemm, Sums& sums, int steps, Turn& turn, Release release,
                           Meanwhile meanwhile) {
    __builtin_assume(steps > 0);  // on a way round the loop, ptxas would give up overlapping the products
    const int first_row = (group_index() - 1) * kGroupRows;
    const auto run = [&]<class T, Major kA, Major kB>() {
      Turn previous;
#pragma unroll 1
      for (int step = 0; step < steps; ++step, previous = turn, turn = turn.next()) {
        ring.await(turn);
        start_products<T, kA, kB>(sums, stages[turn.stage], first_row, 0, true);
        wait_for_products<1>();
        if (step > 0) release(previous);
        meanwhile();
      }
      wait_for_products<0>();
      sums.settle();
      release(previous);
    };
    sums.settle();
    if constexpr (std::is_same_v<Kind, WideFloats>) {
      visit_wide_floats(gemm, run);
    } else if constexpr (std::is_same_v<Kind, int8_t>) {
      run.template operator()<Kind, Major::depth, Major::depth>();
    } else {
      multiply_and_promote(sums, first_row, steps, turn, release);
    }
  }

  template <class T, Major kA = Major::depth, Major kB = Major::depth, class Into>
  __device__ static void start_products(Into& sums, const Stage& stage, int row, int column, bool adds) {
    const Descriptor<kPanelLines, kA> a(stage.a.bytes[row]);
    const Descriptor<kPanelLines, kB> b(stage.b.bytes[column]);
    begin_products();
#pragma unroll
    for (int i = 0; i < kPanelRowBytes / kSliceBytes; ++i)
      sums.template multiply<T, kA, kB>(a.slice(i), b.slice(i), adds || i > 0);
    commit_products();
  }

  /// FP8 products keep only about 14 bits of their sums, so those of every two stages are added up apart, in
  /// true f32. The registers hold these second sums for only part of a wide tile at a time.
  template <class Release>
  __device__ void multiply_and_promote(Sums& sums, int row, int steps, Turn& turn, Release release) {
    constexpr int kPartColumns = 128;
    GroupSums<kPartColumns> part;
    part.clear();
#pragma unroll 1
    for (; steps > 0; steps -= 2) {
      const Turn first = turn, second = steps > 1 ? turn.next() : turn;
      turn = second.next();
#pragma unroll
      for (int column = 0; column < kColumns; column += kPartColumns) {
        const bool is_last = column + kPartColumns == kColumns;
        if (column == 0) ring.await(first);
        start_products<Float8>(part, stages[first.stage], row, column, false);
        if (steps > 1) {
          if (column == 0) ring.await(second);
          start_products<Float8>(part, stages[second.stage], row, column, true);
          if (is_last) wait_for_products<1>(), release(first);
        }
        wait_for_products<0>();
        part.settle();
        if (is_last) release(second);
#pragma unroll
        for (int i = 0; i < kPartColumns / 2; ++i) sums.values[column / 2 + i] += part.values[i];
        sums.settle();
      }
    }
  }

  union {
    Stage stages[kStages];
    uint8_t room[kBytes];
  };
  Ring<kStages> ring;
};

}  // namespace treadle::cuda::hopper
