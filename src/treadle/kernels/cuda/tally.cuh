// Adding the token that the host has not seen yet to each sequence's penalties.
#pragma once

#include <treadle/kernels/cuda/launch.cuh>
#include <treadle/kernels/penalty_args.hpp>

namespace treadle::cuda {

/// It does not release the next kernel, since the sampler fetches its request early.
static __global__ void tally_kernel(kernels::TallyArgs args) {
  __shared__ int place;
  wait_for_inputs();
  const kernels::PenaltyList list = args.lists[blockIdx.x];
  const int32_t token = args.tokens[blockIdx.x];
  if (!list.penalties.has_effect()) return;
  if (threadIdx.x == 0) place = list.count;
  __syncthreads();
  for (int i = threadIdx.x; i < list.count; i += blockDim.x) {
    if (list.tallies[i].token == token) place = i;
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  kernels::TokenTally tally = place < list.count ? list.tallies[place] : kernels::TokenTally{token, 0, 0};
  tally.times = max(tally.times, 0) + 1;
  list.tallies[place] = tally;
  list.adjustments[place] = list.penalties.adjustment_for(tally);
  args.lists[blockIdx.x].count = args.requests[blockIdx.x].adjustment_count = max(list.count, place + 1);
}

inline void tally_tokens(const kernels::TallyArgs& args, const Queue& queue) {
  launch(queue, tally_kernel, {static_cast<unsigned>(args.count), 1024}, args);
}

}  // namespace treadle::cuda
