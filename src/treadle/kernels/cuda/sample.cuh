// Drawing tokens as math/sampling.hpp defines it, without a sort. Each warp of a team has a run of the
// vocabulary, whose gaps it keeps in shared memory if they fit. A thread whose best token is out of reach
// sits a pass out.
#pragma once

#include <treadle/kernels/args.hpp>
#include <treadle/kernels/cuda/sample/team.cuh>
#include <treadle/kernels/cuda/tensor_core.cuh>

namespace treadle::cuda {
namespace sampler {

using namespace sampling;

__device__ inline uint32_t mass_of(uint32_t gap) {
  return __float2uint_rn(__expf(static_cast<float>(gap) * (-1 / kGapsPerNat)) * kTopMass);
}

/// The tokens of a warp.
TREADLE_INLINE int run_for(int vocabulary, int blocks) {
  return round_up(ceil_div(vocabulary, blocks * kWarps), kWarpLanes);
}

/// One thread's share of a request. Tokens are counted from the first of its block.
class Draw {
  static constexpr int kBatch = 8;

 public:
  __device__ Draw(Team& team, const SampleRequest& request, int vocabulary, int run)
      : team_(team),
        request_(request),
        run_(run),
        start_(team.rank() * kWarps * run),
        count_(min(kWarps * run, vocabulary - start_)) {}

  /// Calls `give(token)` in one thread of the team. The block's tokens have a float each in `room`.
  template <class Give>
  __device__ void run(const float* all_logits, float* room, Give give) {
    const float* logits = all_logits + start_;
    if (request_.adjustment_count > 0) logits = adjusted(logits, room);
    const Best best = find_best(logits);
    if (request_.temperature == 0 || !isfinite(best.logit)) {
      if (team_.warp() == 0 && lane_index() == 0) give(isfinite(best.logit) ? best.token : kNoToken);
      return team_.disband();
    }
    store_gaps(logits, best.logit, reinterpret_cast<uint32_t*>(room));
    uint32_t cutoff = kFarthestGap - 1;
    if (request_.top_k > 0) cutoff = bound_for_top_k(cutoff);
#pragma unroll 1
    for (int by_mass = request_.top_k > 0 ? 0 : 1; by_mass < (request_.top_p < 1 ? 2 : 1); ++by_mass)
      cutoff = find_cutoff(cutoff, by_mass != 0);
    walk(min(cutoff, min_p_gap(request_)), give);
  }

 private:
  struct Best {
    float logit;
    int32_t token;
  };

  /// Calls `visit(values, their first token, the tokens left from there)` for this thread's values, kCount of
  /// them at a time and a warp's width apart. Those past the end are `absent`.
  template <int kCount, class T, class Visit>
  __device__ void for_each_batch(const T* values, T absent, Visit visit) const {
    const int end = min(count_, (warp_index() + 1) * run_);
#pragma unroll 1
    for (int first = warp_index() * run_ + lane_index(); first < end; first += kCount * kWarpLanes) {
      const T* from = values + first;
      T batch[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        batch[i] = i * kWarpLanes < end - first ? from[i * kWarpLanes] : absent;
      visit(batch, first, end - first);
    }
  }

  template <class T, class Convert>
  __device__ void convert_logits(const float* logits, T* to, Convert convert) const {
    for_each_batch<20>(logits, 0.0F, [&](const float(&batch)[20], int first, int left) {
#pragma unroll
      for (int i = 0; i < 20; ++i) {
        if (const T value = convert(batch[i]); i * kWarpLanes < left) (to + first)[i * kWarpLanes] = value;
      }
    });
  }

  __device__ const float* adjusted(const float* logits, float* copy) const {
    convert_logits(logits, copy, [](float logit) { return logit; });
    __syncthreads();
    for (int i = threadIdx.x; i < request_.adjustment_count; i += kThreads) {
      const LogitAdjustment adjustment = request_.adjustments[i];
      if (const int token = adjustment.token - start_; token >= 0 && token < count_)
        copy[token] = adjustment.apply(copy[token]);
    }
    __syncthreads();
    return copy;
  }

  /// The lowest id with the largest logit. A NaN counts as infinity.
  __device__ Best find_best(const float* logits) {
    int best = 0;
    for_each_batch<20>(logits, -INFINITY, [&](const float(&batch)[20], int first, int) {
#pragma unroll
      for (int i = 0; i < 20; ++i) {
        const float logit = min(batch[i], INFINITY);
        best = logit > own_largest_ ? first + i * kWarpLanes : best;
        own_largest_ = max(own_largest_, logit);
      }
    });
    // One key orders by logit, then by lowest id. Adding zero makes the two zeros one.
    const uint32_t bits = __float_as_uint(own_largest_ + 0.0F);
    const Mass key = team_.largest(Mass{bits >> 31 ? ~bits : bits | 0x80000000} << 32 |
                                   ~static_cast<uint32_t>(start_ + best));
    const auto order = static_cast<uint32_t>(key >> 32);
    return {__uint_as_float(order >> 31 ? order & 0x7FFFFFFF : ~order), static_cast<int32_t>(~key)};
  }

  __device__ void store_gaps(const float* logits, float largest, uint32_t* gaps) {
    // One correction makes a product with the reciprocal a quotient, without a division's branches. The
    // bounds keep it finite.
    const float temperature = max(request_.temperature, 0x1p-100F), reciprocal = 1 / temperature;
    const auto gap_of = [&](float logit) {
      const float distance = min(largest - logit, 2 * kFarthestNats * temperature),
                  nats = distance * reciprocal;
      return gap_of_nats(fmaf(fmaf(-nats, temperature, distance), reciprocal, nats));
    };
    convert_logits(logits, gaps, gap_of);
    own_gap_ = gap_of(own_largest_);
    gaps_ = gaps;
  }

  /// Calls `visit(gaps)` for each batch that has one from `low` to `high`.
  template <class Visit>
  __device__ void for_each_batch_within(uint32_t low, uint32_t high, Visit visit) const {
    if (own_gap_ > high) return;
    for_each_batch<kBatch>(gaps_, kFarthestGap, [&](const uint32_t(&gaps)[kBatch], int, int) {
      uint32_t nearest = ~0U;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) nearest = min(nearest, gaps[i] - low);
      if (nearest <= high - low) visit(gaps);
    });
  }

  /// Of the bins that spread gaps up to `span` over one histogram.
  __device__ static int shift_for(uint32_t span) { return max(0, 32 - kBinBits - __clz(span)); }

  /// A gap within which top-k threads have their best token. Few other tokens are, so most threads are done.
  __device__ uint32_t bound_for_top_k(uint32_t limit) {
    const int shift = shift_for(limit);
    team_.add<1>({own_gap_ >> shift}, {own_gap_ <= limit ? 1U : 0U});
    const Crossing crossing = team_.cross([&](Mass) { return Mass(request_.top_k - 1); });
    return crossing.bin == kBins ? limit : min(limit, ((crossing.bin + 1U) << shift) - 1);
  }

  /// The gap at which top-k, or top-p, cuts off the tokens within `high`; or one that keeps the same tokens.
  __device__ uint32_t find_cutoff(uint32_t high, bool by_mass) {
    const auto weight_of = [&](uint32_t gap) { return max(mass_of(gap) * by_mass, 1U); };
    Crossing crossing = {};
#pragma unroll 1
    for (uint32_t low = 0, round = 0; low < high; ++round) {
      const int shift = shift_for(high - low);
      for_each_batch_within(low, high, [&](const uint32_t(&gaps)[kBatch]) {
        uint32_t bins[kBatch], weights[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const uint32_t weight = weight_of(gaps[i]);
          bins[i] = (gaps[i] - low) >> shift;
          weights[i] = gaps[i] - low <= high - low ? weight : 0;
        }
        team_.add(bins, weights);
      });
      crossing = team_.cross([&](Mass total) -> Mass {
        return round > 0 ? crossing.left : (by_mass ? top_p_mass(request_, total) : request_.top_k) - 1;
      });
      if (crossing.bin == kBins) break;
      low += static_cast<uint32_t>(crossing.bin) << shift;
      high = min(high, low + (1U << shift) - 1);
      if (crossing.weight <= crossing.left + weight_of(high))
        break;  // not one of the bin's tokens can be spared
    }
    return high;
  }

  /// Narrows the draw to a warp's run, to a piece of that, and to a token.
  template <class Give>
  __device__ void walk(uint32_t cutoff, Give give) {
    const auto kept_mass = [&](uint32_t gap) { return mass_of(gap) * (gap <= cutoff); };
    Mass own = 0;
    for_each_batch_within(0, cutoff, [&](const uint32_t(&gaps)[kBatch]) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) own += kept_mass(gaps[i]);
    });
    own = reduce_lanes(own, Sum());
    if (lane_index() == 0) team_.set(team_.warp(), own);
    const Crossing warp = team_.cross([&](Mass total) { return Mass{drawn_mass(request_, total)}; });
    const bool is_here = warp.bin / kWarps == team_.rank();
    team_.disband();
    if (!is_here) return;

    const int piece = ceil_div(run_, kThreads), run_start = warp.bin % kWarps * run_;
    const int first = run_start + static_cast<int>(threadIdx.x) * piece;
    const int end = min(first + piece, min(count_, run_start + run_));
    own = 0;
    for (int token = first; token < end; ++token) own += kept_mass(gaps_[token]);
    team_.set(threadIdx.x, own);
    const Crossing thread = team_.cross([&](Mass) { return warp.left; });
    if (thread.bin != static_cast<int>(threadIdx.x)) return;
    int token = first;
    for (Mass through = kept_mass(gaps_[token]); through <= thread.left;)
      through += kept_mass(gaps_[++token]);
    give(start_ + token);
  }

  Team& team_;
  const SampleRequest& request_;
  int run_;
  int start_, count_;  // the block's tokens
  float own_largest_ = -INFINITY;
  uint32_t own_gap_;
  const uint32_t* gaps_;
};

/// It releases the next kernel only after its own wait, so whatever follows finds this step's cache complete.
/// Without scratch, the room for each token follows the team's shared memory.
template <int = 0>
__global__ void __launch_bounds__(kThreads, TREADLE_HAS_WGMMA ? 2 : 1)
    kernel(const __grid_constant__ kernels::SampleArgs args, int blocks) {
  auto& shared = dynamic_shared<Team::Shared>();
  const int index = static_cast<int>(blockIdx.x) / blocks, run = run_for(args.vocabulary, blocks);
  const SampleRequest request = args.requests[index];
  Team team(shared, blocks);
  float* room = args.scratch == nullptr
                    ? reinterpret_cast<float*>(&shared + 1)
                    : args.scratch + int64_t{index} * args.vocabulary + team.rank() * kWarps * run;
  Draw draw(team, request, args.vocabulary, run);
  wait_for_inputs();
  release_next_kernel();
  draw.run(args.logits + request.logit_row * args.row_stride, room,
           [&](int32_t token) { args.tokens[index] = token, args.feed[index] = max(token, 0); });
}

}  // namespace sampler

/// It needs only one row of scratch for each request.
inline void sample(kernels::SampleArgs args, const Queue& queue) {
  using namespace sampler;
  const auto bytes_with_room = [&](int blocks) {
    return sizeof(Team::Shared) + sizeof(float) * kWarps * run_for(args.vocabulary, blocks);
  };
  const auto fits = [&](int blocks) {
    return 2 * bytes_with_room(blocks) < static_cast<size_t>(queue.gpu.shared_bytes);
  };
  // Smaller teams, while their gaps still fit and the GPU is full or there is little to share.
  int blocks = queue.gpu.capability >= 90 ? kMostBlocks : 1;
  while (blocks > 1 && fits(blocks / 2) &&
         (int64_t{args.count} * blocks > 2 * queue.gpu.sm_count || args.vocabulary < blocks * kThreads))
    blocks /= 2;
  if (fits(blocks)) args.scratch = nullptr;
  const auto bytes = static_cast<int>(fits(blocks) ? bytes_with_room(blocks) : sizeof(Team::Shared));
  launch(queue, kernel<>,
         {static_cast<unsigned>(args.count * blocks), kThreads, bytes, blocks > 1 ? blocks : 0}, args,
         blocks);
}

}  // namespace treadle::cuda
