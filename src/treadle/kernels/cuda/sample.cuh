// Drawing tokens as math/sampling.hpp defines it, without a sort. Each warp of a team has a run of the
// vocabulary, which stays in L1 from pass to pass, and a thread whose best token is out of reach sits a pass
// out.
#pragma once

#include <cfloat>

#include <treadle/kernels/args.hpp>
#include <treadle/kernels/cuda/sample/team.cuh>

namespace treadle::cuda {
namespace sampler {

using namespace sampling;

__device__ inline uint32_t mass_of(uint32_t gap) {
  return __float2uint_rn(__expf(static_cast<float>(gap) * (-1 / kGapsPerNat)) * kTopMass);
}

/// One thread's share of a request.
class Draw {
 public:
  __device__ Draw(Team& team, const SampleRequest& request, int vocabulary)
      : team_(team),
        request_(request),
        vocabulary_(vocabulary),
        run_(round_up(ceil_div(vocabulary, team.warps()), kWarpLanes)),
        first_(team.warp() * run_ + lane_index()),
        end_(min(vocabulary, (team.warp() + 1) * run_)) {}

  /// Calls `give(token)` in one thread of the team.
  template <class Give>
  __device__ void run(const float* logits, float* scratch, Give give) {
    logits_ = logits;
    if (request_.adjustment_count > 0) adjust(scratch);
    const int32_t best = find_best();
    if (request_.temperature == 0 || best == kNoToken) {
      if (team_.warp() == 0 && lane_index() == 0) give(best);
      return team_.disband();
    }
    uint32_t cutoff = kFarthestGap - 1;
    if (request_.top_k > 0) cutoff = bound_for_top_k(cutoff);
#pragma unroll 1
    for (int by_mass = request_.top_k > 0 ? 0 : 1; by_mass < (request_.top_p < 1 ? 2 : 1); ++by_mass)
      cutoff = find_cutoff(cutoff, by_mass != 0);
    walk(min(cutoff, min_p_gap(request_)), give);
  }

 private:
  /// Calls `visit(logit, token)`, with many loads in flight, and with minus infinity past the end.
  template <int kBatch, class Visit>
  __device__ void for_each_logit(Visit visit) const {
#pragma unroll 1
    for (int first = first_; first < end_; first += kBatch * kWarpLanes) {
      const float* from = logits_ + first;
      float batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        batch[i] = i * kWarpLanes < end_ - first ? from[i * kWarpLanes] : -INFINITY;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) visit(batch[i], first + i * kWarpLanes);
    }
  }

  __device__ uint32_t gap_of(float logit) const {
    return gap_of_nats((largest_ - logit) / request_.temperature);
  }

  /// Calls `visit(gap)` for those from `low` to `high`. Most others are told apart without a division.
  template <class Visit>
  __device__ void for_each_gap(uint32_t low, uint32_t high, Visit visit) const {
    constexpr float kMargin = 1 + 0x1p-18F;
    const float nearest = static_cast<float>(low) / (kGapsPerNat * kMargin) * request_.temperature - FLT_MIN;
    const float farthest =
        static_cast<float>(high + 1) * (kMargin / kGapsPerNat) * request_.temperature + FLT_MIN;
    if (largest_ - own_largest_ > farthest) return;
    for_each_logit<8>([&](float logit, int) {
      if (const float distance = largest_ - logit; distance < nearest || distance > farthest) return;
      if (const uint32_t gap = gap_of(logit); gap - low <= high - low) visit(gap);
    });
  }

  /// Goes on with an adjusted copy of the block's logits.
  __device__ void adjust(float* copy) {
    for_each_logit<8>([&](float logit, int token) {
      if (token < end_) copy[token] = logit;
    });
    __syncthreads();
    const int first = team_.rank() * kWarps * run_;
    for (int i = threadIdx.x; i < request_.adjustment_count; i += kThreads) {
      const LogitAdjustment adjustment = request_.adjustments[i];
      if (adjustment.token >= first && adjustment.token < min(vocabulary_, first + kWarps * run_))
        copy[adjustment.token] = adjustment.apply(logits_[adjustment.token]);
    }
    __syncthreads();
    logits_ = copy;
  }

  /// The lowest id with the largest logit, or kNoToken.
  __device__ int32_t find_best() {
    int best = 0;
    for_each_logit<20>([&](float logit, int token) {
      const float value = min(logit, INFINITY);  // a NaN becomes infinity
      best = value > own_largest_ ? token : best;
      own_largest_ = max(own_largest_, value);
    });
    // One key orders by logit, then by lowest id. Adding zero makes the two zeros one.
    const uint32_t bits = __float_as_uint(own_largest_ + 0.0F);
    const Mass key =
        team_.largest(Mass{bits >> 31 ? ~bits : bits | 0x80000000} << 32 | ~static_cast<uint32_t>(best));
    const auto order = static_cast<uint32_t>(key >> 32);
    largest_ = __uint_as_float(order >> 31 ? order & 0x7FFFFFFF : ~order);
    return isfinite(largest_) ? static_cast<int32_t>(~key) : kNoToken;
  }

  /// Of the bins that spread gaps up to `span` over one histogram.
  __device__ static int shift_for(uint32_t span) { return max(0, 32 - kBinBits - __clz(span)); }

  /// A gap within which top-k threads have their best token. Few other tokens are, so most threads are done.
  __device__ uint32_t bound_for_top_k(uint32_t limit) {
    const int shift = shift_for(limit);
    if (const uint32_t gap = gap_of(own_largest_); gap <= limit) team_.add(gap >> shift, 1);
    const Crossing crossing = team_.cross([&](Mass) { return Mass(request_.top_k - 1); });
    return crossing.bin == kBins ? limit : min(limit, ((crossing.bin + 1U) << shift) - 1);
  }

  /// The gap at which top-k, or top-p, cuts off the tokens within `high`; or one that keeps the same tokens.
  __device__ uint32_t find_cutoff(uint32_t high, bool by_mass) {
    const auto weight_of = [&](uint32_t gap) { return by_mass ? mass_of(gap) : 1; };
    Crossing crossing = {};
#pragma unroll 1
    for (uint32_t low = 0, round = 0; low < high; ++round) {
      const int shift = shift_for(high - low);
      for_each_gap(low, high, [&](uint32_t gap) { team_.add((gap - low) >> shift, weight_of(gap)); });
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
    Mass own = 0;
    for_each_gap(0, cutoff, [&](uint32_t gap) { own += mass_of(gap); });
    own = reduce_lanes(own, Sum());
    if (lane_index() == 0) team_.set(team_.warp(), own);
    const Crossing warp = team_.cross([&](Mass total) { return Mass{drawn_mass(request_, total)}; });
    const bool is_here = warp.bin / kWarps == team_.rank();
    team_.disband();
    if (!is_here) return;

    const int piece = ceil_div(run_, kThreads);
    const int first = warp.bin * run_ + static_cast<int>(threadIdx.x) * piece;
    const int end = min(first + piece, min(vocabulary_, (warp.bin + 1) * run_));
    const auto kept_mass = [&](int token) {
      const uint32_t gap = gap_of(logits_[token]);
      return gap <= cutoff ? mass_of(gap) : 0;
    };
    own = 0;
    for (int token = first; token < end; ++token) own += kept_mass(token);
    team_.set(threadIdx.x, own);
    const Crossing thread = team_.cross([&](Mass) { return warp.left; });
    if (thread.bin != static_cast<int>(threadIdx.x)) return;
    int token = first;
    for (Mass through = kept_mass(token); through <= thread.left;) through += kept_mass(++token);
    give(token);
  }

  Team& team_;
  const SampleRequest& request_;
  int vocabulary_;
  int run_;  // the tokens of a warp
  int first_, end_;
  const float* logits_;
  float own_largest_ = -INFINITY;
  float largest_;
};

/// It releases the next kernel only after its own wait, so whatever follows finds this step's cache complete.
template <int = 0>
__global__ void __launch_bounds__(kThreads, 2)
    kernel(const __grid_constant__ kernels::SampleArgs args, int blocks) {
  __shared__ Team::Shared shared;
  const int index = static_cast<int>(blockIdx.x) / blocks;
  const SampleRequest request = args.requests[index];
  Team team(shared, blocks);
  Draw draw(team, request, args.vocabulary);
  wait_for_inputs();
  release_next_kernel();
  draw.run(args.logits + request.logit_row * args.row_stride, args.scratch + int64_t{index} * args.vocabulary,
           [&](int32_t token) { args.tokens[index] = token, args.feed[index] = max(token, 0); });
}

}  // namespace sampler

/// It needs only one row of scratch for each request.
inline void sample(const kernels::SampleArgs& args, const Queue& queue) {
  using namespace sampler;
  int blocks = queue.gpu.capability >= 90 ? kMostBlocks : 1;
  while (blocks > 1 &&
         (int64_t{args.count} * blocks > 2 * queue.gpu.sm_count || args.vocabulary < blocks * kThreads))
    blocks /= 2;
  launch(queue, kernel<>, {static_cast<unsigned>(args.count * blocks), kThreads, 0, blocks > 1 ? blocks : 0},
         args, blocks);
}

}  // namespace treadle::cuda
