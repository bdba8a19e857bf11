// Runs steps on the model's device.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>

#include <treadle/engine/batch_builder.hpp>
#include <treadle/engine/step_memory.hpp>
#include <treadle/models/decoder.hpp>

namespace treadle {

/// On CUDA, two kinds of step are padded to a bucket size and replayed as a graph of the ordinary forward
/// pass and the sampler: one that decodes a token for each sequence, and one that ends a lone, short prompt.
class Runner {
 public:
  /// Waits for a launched step, and returns the tokens that it drew.
  using Result = std::function<std::vector<Token>()>;

  /// Only ids below `vocabulary` are ever drawn.
  Runner(const Decoder& model, const StepLimits& limits, const KvLayout& cache, int32_t vocabulary);

  /// Whether launch returns before the step has run. At most two results may then be outstanding.
  bool is_asynchronous() const { return model_.device() == Device::cuda; }

  /// If it throws, no sequence has changed.
  Result launch(const Step& step);

  /// KV pages that have memory.
  int64_t page_count() const { return builder_.page_count(); }

  /// Frees the KV pages, the graphs and their temporaries.
  void release_memory();

 private:
  using Bucket = std::pair<int64_t, int64_t>;  // sequences, and rows in all

  struct Recording {
    std::function<void()> replay;
    Tensor logits;
  };

  /// Steps that run ahead take turns at two of these, and at the builder's two buffers.
  struct Lane {
    Tensor tokens;  // that the sampler draws; in the host's memory even for a GPU, which saves a copy
    std::map<Bucket, Recording> recordings;
    std::function<void()> wait = [] {};  // for its last step
  };

  std::optional<Bucket> bucket_of(const Step& step) const;
  Tensor run_on_gpu(const StepInputs& inputs, const std::optional<Bucket>& bucket, Lane& lane);
  void forget_recordings();
  void draw(const Tensor& logits, const StepInputs& inputs, const Lane& lane) const;
  bool mask_forbidden_tokens(const Step& step, const Tensor& logits) const;

  const Decoder& model_;
  StepLimits limits_;
  int32_t vocabulary_;
  BatchBuilder builder_;
  StepMemory memory_;
  std::array<Lane, 2> lanes_;
  int last_lane_ = 0;
  std::set<Bucket> prompts_met_;
};

}  // namespace treadle
