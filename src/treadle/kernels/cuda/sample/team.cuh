// The blocks that draw one token together: a cluster, or a single block. Each works in its own shared memory,
// and then reads the others'.
#pragma once

#include <treadle/kernels/cuda/launch.cuh>
#include <treadle/kernels/cuda/reduce.cuh>

#if __CUDA_ARCH__ >= 900
#include <treadle/kernels/cuda/hopper.cuh>
#endif

namespace treadle::cuda::sampler {

using Mass = unsigned long long;

inline constexpr int kThreads = 512;
inline constexpr int kWarps = kThreads / kWarpLanes;
inline constexpr int kMostBlocks = 8;
inline constexpr int kBinBits = 10;
inline constexpr int kBins = 1 << kBinBits;

/// Where a running sum of weights first exceeds a target.
struct Crossing {
  int bin;    // kBins if it never does
  Mass left;  // of the target, after the bins before
  Mass weight;
};

class Team {
 public:
  /// Two histograms take turns, so that one is cleared while nobody can still be reading it.
  struct Shared {
    Mass bins[2][kBins];
    Mass groups[2][kWarpLanes];  // of as many bins as a warp has lanes
    Mass warp_keys[kWarpLanes];
    Mass block_key;
    Crossing crossing;
  };

  __device__ Team(Shared& shared, int blocks) : shared_(shared), blocks_(blocks) { clear(0); }

  __device__ int rank() const { return static_cast<int>(blockIdx.x) & (blocks_ - 1); }
  __device__ int warp() const { return rank() * kWarps + warp_index(); }

  /// The largest of all threads' keys. Only once.
  __device__ Mass largest(Mass key) {
    key = reduce_block(key, Max(), shared_.warp_keys);
    if (blocks_ == 1) return key;
    if (threadIdx.x == 0) shared_.block_key = key;
    meet();
    return reduce_lanes<kMostBlocks>(in_block(lane_index() & (blocks_ - 1), shared_.block_key), Max());
  }

  /// For a bin that this thread has to itself.
  __device__ void set(int bin, Mass weight) { shared_.bins[turn_][bin] = weight; }

  /// In halves, since shared memory adds only 32 bits natively. A weight of zero needs no bin.
  template <int kCount>
  __device__ void add(const uint32_t (&bins)[kCount], const uint32_t (&weights)[kCount]) {
    auto* halves = reinterpret_cast<uint32_t*>(shared_.bins[turn_]);
    uint32_t before[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      before[i] = weights[i] > 0 ? atomicAdd(halves + 2 * bins[i], weights[i]) : 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (before[i] + weights[i] < weights[i]) atomicAdd(halves + 2 * bins[i] + 1, 1U);
    }
  }

  /// Finds `target_of(their total)` in the bins of all the blocks, and starts an empty histogram.
  template <class Target>
  __device__ Crossing cross(Target target_of) {
    const Mass* bins = shared_.bins[turn_];
    Mass* groups = shared_.groups[turn_];
    __syncthreads();
#pragma unroll
    for (int first = 0; first < kBins; first += kThreads) {
      const Mass sum = reduce_lanes(bins[first + threadIdx.x], Sum());
      if (lane_index() == 0) groups[(first + threadIdx.x) / kWarpLanes] = sum;
    }
    meet();
    if (warp_index() == 0) {
      Crossing crossing = {};
#pragma unroll 1
      for (int level = 0; level < 2; ++level) {
        const Mass weight =
            sum_of_blocks((level == 0 ? groups : bins)[crossing.bin * kWarpLanes + lane_index()]);
        const Mass through = scan_lanes(weight);
        if (level == 0) crossing.left = target_of(__shfl_sync(0xFFFFFFFF, through, kWarpLanes - 1));
        const int lane = __ffs(__ballot_sync(0xFFFFFFFF, through > crossing.left)) - 1;
        if (lane < 0) {
          crossing.bin = kBins;
          break;
        }
        crossing = {crossing.bin * kWarpLanes + lane,
                    crossing.left - __shfl_sync(0xFFFFFFFF, through - weight, lane),
                    __shfl_sync(0xFFFFFFFF, weight, lane)};
      }
      if (lane_index() == 0) shared_.crossing = crossing;
    }
    clear(turn_ ^= 1);
    __syncthreads();
    return shared_.crossing;
  }

  /// Every block calls this once it has read the others for the last time, and is then a team of one.
  __device__ void disband() {
    if (blocks_ > 1) meet();
    blocks_ = 1;
  }

 private:
  __device__ void clear(int turn) {
#pragma unroll
    for (int first = 0; first < kBins; first += kThreads) shared_.bins[turn][first + threadIdx.x] = 0;
  }

  __device__ void meet() const {
#if __CUDA_ARCH__ >= 900
    if (blocks_ > 1) return hopper::synchronize_cluster();
#elif !defined(__CUDACC__)
    if (blocks_ > 1) return __cluster_barrier_arrive(), __cluster_barrier_wait();
#endif
    __syncthreads();
  }

  __device__ static Mass in_block([[maybe_unused]] int block, const Mass& here) {
#if __CUDA_ARCH__ >= 900 || !defined(__CUDACC__)
    return *static_cast<const Mass*>(__cluster_map_shared_rank(&here, block));
#else
    return here;
#endif
  }

  __device__ Mass sum_of_blocks(const Mass& here) const {
    if (blocks_ == 1) return here;
    Mass parts[kMostBlocks], sum = 0;
#pragma unroll
    for (int block = 0; block < kMostBlocks; ++block) parts[block] = in_block(block & (blocks_ - 1), here);
#pragma unroll
    for (int block = 0; block < kMostBlocks; ++block) sum += block < blocks_ ? parts[block] : 0;
    return sum;
  }

  Shared& shared_;
  int blocks_;
  int turn_ = 0;
};

}  // namespace treadle::cuda::sampler
