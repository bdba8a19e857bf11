#include <treadle/engine/runner.hpp>

#include <algorithm>
#include <bit>
#include <cmath>

#include <treadle/core/error.hpp>
#include <treadle/core/parallel.hpp>
#include <treadle/kernels/cuda_backend/backend.hpp>
#include <treadle/kernels/cuda_backend/timeline.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/sample.hpp>
#include <treadle/text/grammar/constraint.hpp>

namespace treadle {
namespace {

int64_t bucket_for(int64_t sequences) {
  return sequences <= 16 ? static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(sequences)))
                         : round_up(sequences, 16);
}

bool only_decodes(const Step& step) {
  return std::ranges::all_of(step.entries,
                             [](const Step::Entry& entry) { return entry.count == 1 && entry.samples; });
}

void hand_out_logits(const Step& step, const Tensor& logits) {
  int64_t row = 0;
  for (const Step::Entry& entry : step.entries) {
    if (entry.kept_rows > 0) entry.sequence->logits.push_back(logits.narrow(0, row, entry.kept_rows).clone());
    row += entry.logit_rows();
  }
}

}  // namespace

Runner::Runner(const Decoder& model, const StepLimits& limits, const KvLayout& cache, int32_t vocabulary)
    : model_(model),
      max_sequences_(limits.sequences),
      vocabulary_(vocabulary),
      builder_(limits, cache, vocabulary, model.device()) {
  if (!is_asynchronous()) return;
  for (auto& mailbox : mailboxes_) mailbox = cuda::allocate_pinned(limits.sequences * sizeof(Token));
}

Runner::Result Runner::launch(const Step& step) {
  const bool replays = is_asynchronous() && only_decodes(step);
  const int64_t sequences = std::ssize(step.entries);
  const int64_t bucket = replays ? std::min(bucket_for(sequences), max_sequences_) : sequences;
  const StepInputs inputs = builder_.build(step, bucket - sequences);
  const auto [logits, tokens] = replays ? replay(inputs, bucket) : Outputs{model_.forward(inputs.batch)};
  hand_out_logits(step, logits);
  // A replay has drawn already. Drawing again gives the unmasked rows the same tokens.
  const bool is_masked = mask_forbidden_tokens(step, logits);
  return fetch(replays && !is_masked ? tokens : draw(logits, inputs));
}

Tensor Runner::draw(const Tensor& logits, const StepInputs& inputs) const {
  const cuda::Label label({"sampling"});
  return sample(logits.narrow(1, 0, vocabulary_), inputs.sample_requests, builder_.token_buffer());
}

/// A constraint that cannot go on forbids everything, which fails its own sequence and no other.
bool Runner::mask_forbidden_tokens(const Step& step, const Tensor& logits) const {
  struct Masked {
    Sequence& sequence;
    int64_t row;
    std::span<uint8_t> forbidden;
  };
  std::vector<Masked> all;
  int64_t rows = 0;
  for (const Step::Entry& entry : step.entries) {
    rows += entry.logit_rows();
    if (entry.samples && entry.sequence->request.constraint) all.push_back({*entry.sequence, rows - 1});
  }
  if (all.empty()) return false;
  parallel_tasks(std::ssize(all), [&](int64_t i) {
    try {
      all[i].forbidden = all[i].sequence.request.constraint->forbidden(vocabulary_);
    } catch (const ValueError& error) {
      all[i].sequence.error = error.what();
      all[i].sequence.is_to_blame = true;
    }
  });
  for (const auto& [sequence, row, forbidden] : all) {
    const Tensor own = logits.select(0, row).narrow(0, 0, vocabulary_);
    if (forbidden.empty()) {
      own.fill_(-INFINITY);
    } else {
      const Tensor mask = Tensor::from_memory(forbidden.data(), {vocabulary_}, DType::boolean);
      masked_fill_(own, mask.to(own.device()), -INFINITY);
    }
  }
  return true;
}

Runner::Outputs Runner::replay(const StepInputs& inputs, int64_t bucket) {
  Recording& recording = recordings_[bucket];
  if (!recording.replay) {
    const Arena::Scope scope(arena_);
    recording.replay = cuda::capture([&] {
      // Outputs are read before the next replay, so the arena can have them back for other buckets.
      const Tensor logits = model_.forward(inputs.batch);
      const Tensor tokens = draw(logits, inputs);
      recording.outputs = {
          Tensor::from_memory(logits.raw_data(), logits.shape(), logits.dtype(), Device::cuda),
          Tensor::from_memory(tokens.raw_data(), tokens.shape(), tokens.dtype(), Device::cuda)};
    });
  }
  recording.replay();
  return recording.outputs;
}

Runner::Result Runner::fetch(const Tensor& tokens) {
  if (!is_asynchronous()) return [tokens] { return tokens.to_vector<Token>(); };
  std::swap(mailboxes_[0], mailboxes_[1]);
  const auto* mailbox = static_cast<const Token*>(mailboxes_[0].get());
  cuda::download(mailboxes_[0].get(), tokens.raw_data(), tokens.nbytes());
  return [mailbox, count = tokens.numel(), wait = cuda::mark()] {
    wait();
    return std::vector(mailbox, mailbox + count);
  };
}

}  // namespace treadle
