#include <treadle/kernels/cuda/paged_attention.cuh>
#include <treadle/kernels/cuda_backend/context.cuh>

namespace treadle::cuda {

int64_t workspace_size(const kernels::AttentionArgs& args) {
  return attention_workspace_size(args, current_queue().gpu);
}

/// Decoding reads the cache early, which is safe only in a recorded step: there, no earlier kernel writes it.
void run(const kernels::AttentionArgs& args) {
  attend(args, arrival_counters(), args.longest_sequence > 1 ? overlapping_queue() : current_queue());
}

}  // namespace treadle::cuda
