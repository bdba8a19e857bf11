// Turns a Step into the tensors that the model and the sampler read, and owns the KV cache's memory.
#pragma once

#include <array>
#include <vector>

#include <treadle/engine/penalty_lists.hpp>
#include <treadle/engine/scheduler.hpp>
#include <treadle/ops/batch.hpp>

namespace treadle {

/// Rows that bring a step up to a shape that is replayed.
struct Padding {
  int64_t sequences = 0;  // of one row, which touch no page
  int64_t rows = 0;       // that repeat the last entry's last token, in room that its pages have to spare
};

struct StepInputs {
  Batch batch;
  Tensor sample_requests;
};

/// The tensors live in one of two fixed buffers, so that a step can be written while the one before it runs.
/// Steps with the same buffer and the same numbers of rows, sequences and logits get the same addresses,
/// which is what lets a recorded pass be replayed.
class BatchBuilder {
 public:
  BatchBuilder(const StepLimits& limits, const KvLayout& cache, int32_t vocabulary, Device device);

  /// The last step in that buffer must have ended.
  StepInputs build(const Step& step, Padding padding, int buffer);

  /// Where batches take their tokens from, and so where the sampler should leave its own.
  const Tensor& token_buffer() const { return tokens_; }

  /// Pages that have memory.
  int64_t page_count() const { return std::ssize(pages_); }
  void free_pages() { pages_.clear(); }

 private:
  int64_t page_address(int32_t page);
  template <class T>
  Tensor stage(const std::vector<T>& values, DType dtype, const Tensor& buffer);

  KvLayout cache_;
  std::vector<Tensor> pages_;
  PenaltyLists penalties_;
  Tensor tokens_;
  std::array<Tensor, 2> buffers_;  // everything else, so that one copy carries it
  std::vector<char> staging_;      // the next contents of one
};

}  // namespace treadle
