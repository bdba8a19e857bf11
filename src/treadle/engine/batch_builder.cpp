#include <treadle/engine/batch_builder.hpp>

#include <cstring>

#include <treadle/kernels/cuda_backend/run_ahead.hpp>

namespace treadle {
namespace {

constexpr int64_t kAlignment = 8;

int64_t buffer_bytes(const StepLimits& limits) {
  constexpr int64_t kPerRow = 3 * sizeof(int32_t) + sizeof(SampleRequest);  // position, page start, logit row
  constexpr int64_t kPerSequence = sizeof(int32_t);
  constexpr int64_t kSlack = 8 * kAlignment;
  return limits.rows * kPerRow + limits.sequences * kPerSequence +
         limits.sequences * limits.sequence_pages * int64_t{sizeof(void*)} + kSlack;
}

SampleRequest sample_request(const Sampling& sampling, const kernels::PenaltyList& penalties,
                             int64_t position, int64_t logit_row) {
  return {.logit_row = static_cast<int32_t>(logit_row),
          .temperature = sampling.temperature,
          .top_k = sampling.top_k,
          .top_p = sampling.top_p,
          .min_p = sampling.min_p,
          .position = static_cast<int32_t>(position),
          .seed = sampling.seed,
          .adjustments = penalties.adjustments,
          .adjustment_count = penalties.count};
}

}  // namespace

BatchBuilder::BatchBuilder(const StepLimits& limits, const KvLayout& cache, int32_t vocabulary, Device device)
    : cache_(cache),
      penalties_(vocabulary, device),
      tokens_(Tensor::zeros({limits.rows}, DType::i32, device)) {
  for (Tensor& buffer : buffers_) buffer = Tensor::empty({buffer_bytes(limits)}, DType::u8, device);
}

int64_t BatchBuilder::page_address(int32_t page) {
  while (std::ssize(pages_) <= page)
    pages_.push_back(Tensor::empty({cache_.page_bytes()}, DType::u8, tokens_.device()));
  return reinterpret_cast<int64_t>(pages_[page].raw_data());
}

/// Queues the values for the copy that ends `build`, and returns the place that they will have.
template <class T>
Tensor BatchBuilder::stage(const std::vector<T>& values, DType dtype, const Tensor& buffer) {
  const int64_t offset = round_up(std::ssize(staging_), kAlignment);
  const auto bytes = static_cast<int64_t>(values.size() * sizeof(T));
  staging_.resize(offset + bytes);
  if (bytes > 0) std::memcpy(&staging_[offset], values.data(), bytes);
  return Tensor::from_memory(buffer.narrow(0, offset, bytes).raw_data(), {bytes / size_of(dtype)}, dtype,
                             buffer.device());
}

StepInputs BatchBuilder::build(const Step& step, Padding padding, int buffer) {
  std::vector<int32_t> tokens, positions, page_starts, logit_rows, sequence_starts = {0};
  std::vector<int64_t> pages;
  std::vector<SampleRequest> requests;
  int64_t longest = 1;
  const auto add_row = [&](Token token, int64_t position, int64_t page_start, bool wants_logits) {
    if (wants_logits) logit_rows.push_back(static_cast<int32_t>(tokens.size()));
    tokens.push_back(token);
    positions.push_back(static_cast<int32_t>(position));
    page_starts.push_back(static_cast<int32_t>(page_start));
  };

  const kernels::PenaltyList* penalties = penalties_.prepare(step).data();
  for (const Step::Entry& entry : step.entries) {
    const int64_t end = entry.first + entry.count;
    for (int64_t position = entry.first; position < end; ++position) {
      const Token token = step.continues_previous ? 0 : entry.token_at(position);
      add_row(token, position, std::ssize(pages), end - position <= entry.logit_rows());
      if (end - position <= entry.draws()) {
        requests.push_back(sample_request(entry.sequence->request.sampling, *penalties, position + 1,
                                          std::ssize(logit_rows) - 1));
      }
    }
    ++penalties;
    const int64_t spare_rows = &entry == &step.entries.back() ? padding.rows : 0;
    for (int64_t i = 0; i < spare_rows; ++i) add_row(tokens.back(), end + i, std::ssize(pages), false);
    for (const int32_t page : entry.sequence->pages) pages.push_back(page_address(page));
    sequence_starts.push_back(static_cast<int32_t>(tokens.size()));
    longest = std::max(longest, entry.count + spare_rows);
  }
  for (int64_t i = 0; i < padding.sequences; ++i) {
    add_row(0, 0, -1, true);
    requests.emplace_back();
    sequence_starts.push_back(static_cast<int32_t>(tokens.size()));
  }

  staging_.clear();
  const Tensor& place = buffers_[buffer];
  StepInputs inputs;
  inputs.batch = {
      .tokens = tokens_.narrow(0, 0, std::ssize(tokens)),
      .positions = stage(positions, DType::i32, place),
      .logit_rows = logit_rows.size() == tokens.size() ? Tensor() : stage(logit_rows, DType::i32, place),
      .sequence_starts = stage(sequence_starts, DType::i32, place),
      .longest_sequence = static_cast<int>(longest),
      .cache = cache_,
      .page_starts = stage(page_starts, DType::i32, place)};
  inputs.sample_requests = stage(requests, DType::u8, place);
  inputs.batch.pages = stage(pages, DType::i64, place);  // last, since its length changes from step to step
  if (step.continues_previous) {
    // In the stream, even a small copy would leave the GPU idle for some microseconds between two graphs.
    cuda::upload_now(place.raw_data(), staging_.data(), staging_.size());
    penalties_.tally(tokens_, inputs.sample_requests);
  } else {
    const int64_t bytes = std::ssize(staging_);
    place.narrow(0, 0, bytes).copy_(Tensor::from_memory(staging_.data(), {bytes}, DType::u8));
    inputs.batch.tokens.copy_(Tensor::from_memory(tokens.data(), {std::ssize(tokens)}, DType::i32));
  }
  return inputs;
}

}  // namespace treadle
