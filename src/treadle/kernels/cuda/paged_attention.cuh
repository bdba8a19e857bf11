// Causal attention over the paged cache. A step that only decodes is one kernel. Any other stores its keys
// and values first, and then has a kernel for its prompts and one for its lone rows.
#pragma once

#include <treadle/kernels/cuda/attention/paged_decode.cuh>
#include <treadle/kernels/cuda/attention/paged_prefill.cuh>

namespace treadle::cuda {

/// In floats. The prompts' prepared queries and the decoding kernel's parts use it in turn.
inline int64_t attention_workspace_size(const kernels::AttentionArgs& args, const GpuLimits& gpu) {
  const int64_t queries = int64_t{args.rows} * args.heads * args.cache.padded_head_size() / 2;
  return std::max(attention::prefills(args) ? queries : 0,
                  attention::decode::Plan(args, gpu).workspace_floats);
}

/// `arrivals` is one zeroed counter for each SM, and is left zeroed. If the queue overlaps kernels, a step
/// that only decodes reads the positions, the page tables and the cache before earlier kernels have finished.
inline void attend(const kernels::AttentionArgs& args, uint32_t* arrivals, const Queue& queue) {
  using namespace attention;
  const decode::Plan plan(args, queue.gpu);
  visit_model_dtype(args.cache.dtype, [&]<class T>(T) {
    if (args.longest_sequence > 1)
      append(args, prefills(args) ? reinterpret_cast<T*>(args.workspace) : nullptr, queue);
    if constexpr (sizeof(T) == 2) {
      if (prefills(args)) prefill::run<T>(args, queue);
      if (prefills(args) && args.rows == int64_t{args.sequences} * args.longest_sequence) return;
    }
    decode::run<T>(args, plan, arrivals, queue);
  });
}

}  // namespace treadle::cuda
