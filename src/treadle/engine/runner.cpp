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

/// Beyond this, even a small model keeps the GPU busy for longer than the host takes to launch its kernels.
constexpr int64_t kLongestReplayedPrompt = 1024;

int64_t bucket_rows(int64_t rows) {
  if (rows <= 16) return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)));
  return round_up(rows, rows <= 256 ? 16 : 64);
}

int64_t rows_in(const Step& step) {
  int64_t rows = 0;
  for (const Step::Entry& entry : step.entries) rows += entry.count;
  return rows;
}

bool only_decodes(const Step& step) {
  return std::ranges::all_of(step.entries,
                             [](const Step::Entry& entry) { return entry.count == 1 && entry.samples; });
}

/// For each entry, a copy of the rows that its sequence keeps.
std::vector<Tensor> copy_kept_logits(const Step& step, const Tensor& logits) {
  std::vector<Tensor> kept;
  int64_t row = 0;
  for (const Step::Entry& entry : step.entries) {
    kept.push_back(entry.kept_rows > 0 ? logits.narrow(0, row, entry.kept_rows).clone() : Tensor());
    row += entry.logit_rows();
  }
  return kept;
}

Tensor room_for_tokens(int64_t count, Device device) {
  if (device == Device::cpu) return Tensor::empty({count}, DType::i32);
  const std::shared_ptr<void> pinned = cuda::allocate_pinned(count * sizeof(Token));
  return Tensor::from_memory(pinned.get(), {count}, DType::i32, device, pinned);
}

}  // namespace

Runner::Runner(const Decoder& model, const StepLimits& limits, const KvLayout& cache, int32_t vocabulary)
    : model_(model),
      limits_(limits),
      vocabulary_(vocabulary),
      builder_(limits, cache, vocabulary, model.device()) {
  for (Lane& lane : lanes_) {
    lane.tokens = room_for_tokens(limits.rows, model.device());
    // Its buffer is written from beside the stream, where queued work may still use that memory.
    if (is_asynchronous()) lane.wait = cuda::mark();
  }
}

std::optional<Runner::Bucket> Runner::bucket_of(const Step& step) const {
  if (!is_asynchronous()) return std::nullopt;
  const int64_t rows = bucket_rows(rows_in(step));
  if (only_decodes(step)) return Bucket(std::min(rows, limits_.sequences), std::min(rows, limits_.sequences));
  const Step::Entry& entry = step.entries.front();
  const int64_t room =
      std::min<int64_t>(std::ssize(entry.sequence->pages) * kPageTokens, model_.spec.context);
  const bool ends_lone_prompt = step.entries.size() == 1 && entry.samples && entry.logit_rows() == 1;
  const bool fits = rows <= std::min({kLongestReplayedPrompt, limits_.rows, room - entry.first});
  return ends_lone_prompt && fits ? std::optional(Bucket(1, rows)) : std::nullopt;
}

Runner::Result Runner::launch(const Step& step) {
  const std::optional<Bucket> bucket = bucket_of(step);
  Padding padding;
  if (bucket) {
    padding.sequences = bucket->first - std::ssize(step.entries);
    padding.rows = bucket->second - rows_in(step) - padding.sequences;
  }
  const int turn = step.continues_previous ? 1 - last_lane_ : 0;
  Lane& lane = lanes_[turn];
  lane.wait();
  const StepInputs inputs = builder_.build(step, padding, turn);
  const Tensor logits = is_asynchronous() ? run_on_gpu(inputs, bucket, lane) : model_.forward(inputs.batch);
  if (is_asynchronous()) lane.wait = cuda::mark();  // before anything else can throw
  const std::vector<Tensor> kept = copy_kept_logits(step, logits);
  // A GPU has drawn already. Drawing again gives the unmasked rows the same tokens.
  const bool is_masked = mask_forbidden_tokens(step, logits);
  if (is_masked || !is_asynchronous()) draw(logits, inputs, lane);
  if (is_masked && is_asynchronous()) lane.wait = cuda::mark();

  last_lane_ = turn;
  int64_t draws = 0;
  for (size_t i = 0; i < kept.size(); ++i) {
    if (kept[i].defined()) step.entries[i].sequence->logits.push_back(kept[i]);
    draws += step.entries[i].draws();
  }
  return [tokens = lane.tokens.data<Token>(), draws, wait = lane.wait] {
    wait();
    return std::vector(tokens, tokens + draws);
  };
}

void Runner::release_memory() {
  builder_.free_pages();
  allocator_for(model_.device()).release_unused();
  forget_recordings();
  memory_.release();
}

/// Draws the tokens, and returns the logits, which last until the next step.
Tensor Runner::run_on_gpu(const StepInputs& inputs, const std::optional<Bucket>& bucket, Lane& lane) {
  if (memory_.is_scattered()) {
    forget_recordings();
    memory_.gather();
  }
  const auto run = [&] {
    const Arena::Scope scope(memory_.arena());
    const Tensor logits = model_.forward(inputs.batch);
    draw(logits, inputs, lane);
    return Tensor::from_memory(logits.raw_data(), logits.shape(), logits.dtype(), Device::cuda);
  };
  // Recording costs more than one replay saves, and a prompt's bucket may never come again.
  const bool is_prompt = bucket && bucket->first < bucket->second;
  if (!bucket || (is_prompt && prompts_met_.insert(*bucket).second)) return run();

  Recording& recording = lane.recordings[*bucket];
  if (!recording.replay) recording.replay = cuda::capture([&] { recording.logits = run(); });
  recording.replay();
  return recording.logits;
}

void Runner::forget_recordings() {
  for (Lane& lane : lanes_) lane.recordings.clear();
}

void Runner::draw(const Tensor& logits, const StepInputs& inputs, const Lane& lane) const {
  const cuda::Label label({"sampling"});
  sample(logits.narrow(1, 0, vocabulary_), inputs.sample_requests, builder_.token_buffer(), lane.tokens);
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

}  // namespace treadle
