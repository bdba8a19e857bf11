#include <treadle/engine/scheduler.hpp>

#include <algorithm>

#include <treadle/ops/batch.hpp>
#include <treadle/text/grammar/constraint.hpp>

namespace treadle {
namespace {

/// Up to about here, reading the weights costs more than computing with them.
constexpr int64_t kCheapRows = 8;

Step::Entry take_tokens(const std::shared_ptr<Sequence>& sequence, int64_t count) {
  const int64_t first = sequence->cached;
  const int64_t end = sequence->cached += count;
  int64_t kept_rows = 0;
  if (auto& from = sequence->request.keep_logits_from; from && *from < end) {
    kept_rows = end - std::max(*from, first);
    from = end;  // so that a recomputation does not keep them twice
  }
  const bool samples = end >= std::ssize(sequence->tokens) && sequence->request.max_tokens > 0;
  return {sequence, first, count, kept_rows, samples};
}

/// What a sequence need not compute itself: not its last token, nor any whose logits it keeps.
std::span<const Token> reusable_tokens(const Sequence& sequence) {
  if (!sequence.request.use_cache) return {};
  const int64_t last = std::ssize(sequence.tokens) - 1;
  return std::span(sequence.tokens)
      .first(std::clamp(sequence.request.keep_logits_from.value_or(last), int64_t{0}, last));
}

/// Texts that are only scored would fill the cache with pages that nobody asks for.
bool shares_pages(const Request& request) {
  return request.use_cache && (!request.keep_logits_from || (request.logprobs && request.max_tokens > 0));
}

/// What it offers to others.
std::span<const Token> shareable_tokens(const Sequence& sequence) {
  return std::span(sequence.tokens).first(shares_pages(sequence.request) ? sequence.computed : 0);
}

/// Whether `running` is about to put on file a page that `prefix` could then take up.
bool is_computing_page_of(const Sequence& running, std::span<const Token> prefix) {
  const int64_t page_end = (running.computed / kPageTokens + 1) * kPageTokens;
  return shares_pages(running.request) &&
         page_end <= std::min(std::ssize(running.tokens), std::ssize(prefix)) &&
         std::ranges::equal(prefix.first(page_end), std::span(running.tokens).first(page_end));
}

/// How many more tokens it can compute before it comes to those whose logits it keeps.
int64_t rows_before_kept(const Sequence& sequence) {
  const int64_t length = std::ssize(sequence.tokens);
  return std::max<int64_t>(
      std::min(sequence.request.keep_logits_from.value_or(length), length) - sequence.cached, 0);
}

int64_t pages_needed(const Sequence& sequence) { return ceil_div(std::ssize(sequence.tokens), kPageTokens); }

}  // namespace

bool Scheduler::can_admit() const {
  if (waiting_.empty() || std::ssize(running_) == limits_.sequences) return false;
  const std::span<const Token> prefix = reusable_tokens(*waiting_.front());
  return std::ranges::none_of(running_,
                              [&](const auto& other) { return is_computing_page_of(*other, prefix); }) &&
         pool_.can_open(prefix, pages_needed(*waiting_.front()));
}

EngineStatistics::Occupancy Scheduler::occupancy() const {
  return {std::ssize(running_), std::ssize(waiting_), limits_.pages, limits_.pages - pool_.available(),
          pool_.cached(),       preemptions_};
}

void Scheduler::admit() {
  Sequence& sequence = *running_.emplace_back(std::move(waiting_.front()));
  waiting_.pop_front();
  sequence.computed = sequence.cached =
      pool_.open(sequence.pages, reusable_tokens(sequence), pages_needed(sequence));
  if (!sequence.reused) sequence.reused = sequence.computed;
}

// A launched step may still write to these pages, but only after the computed positions, and before any step
// that reuses them.
void Scheduler::release(Sequence& sequence) {
  if (sequence.finish_reason == FinishReason::error) {
    pool_.discard(sequence.pages);
  } else {
    pool_.release(sequence.pages, shareable_tokens(sequence));
  }
  sequence.computed = sequence.cached = 0;
}

bool Scheduler::reserve(Sequence& sequence, int64_t positions) {
  return pool_.grow(sequence.pages, ceil_div(positions, kPageTokens));
}

void Scheduler::preempt_newest() {
  release(*running_.back());
  waiting_.push_front(std::move(running_.back()));
  running_.pop_back();
  ++preemptions_;
}

void Scheduler::fail_outgrown() {
  if (restriction_error_.empty()) return;
  std::vector<std::shared_ptr<Sequence>> all = running_;
  all.insert(all.end(), waiting_.begin(), waiting_.end());
  for (const auto& sequence : all) {
    if (pages_needed(*sequence) > limits_.pages) fail(sequence, restriction_error_);
  }
}

void Scheduler::retract(const Step& step) {
  for (const Step::Entry& entry : step.entries) {
    entry.sequence->cached = entry.first;
    if (entry.kept_rows > 0) *entry.sequence->request.keep_logits_from -= entry.kept_rows;
  }
}

void Scheduler::restrict_to(const StepLimits& limits, std::string error) {
  while (!running_.empty()) preempt_newest();
  limits_ = limits;
  pool_ = PagePool(limits.pages, limits.idle_pages);
  restriction_error_ = std::move(error);
}

void Scheduler::lift_limits_to(const StepLimits& limits) {
  limits_ = limits;
  pool_.set_capacity(limits.pages);
  restriction_error_.clear();
}

Step Scheduler::next_step() {
  fail_outgrown();
  Step step;
  int64_t room = limits_.rows;
  int64_t kept_room = limits_.kept_rows;
  for (int64_t i = 0; room > 0 && i < limits_.sequences; ++i) {
    if (i == std::ssize(running_)) {
      if (!can_admit()) break;
      admit();
    }
    while (i < std::ssize(running_) && !reserve(*running_[i], std::ssize(running_[i]->tokens)))
      preempt_newest();
    if (i == std::ssize(running_)) break;
    const Sequence& sequence = *running_[i];
    int64_t count = std::min(room, std::ssize(sequence.tokens) - sequence.cached);
    count = std::min(count, rows_before_kept(sequence) + std::clamp<int64_t>(kept_room, 1, count));
    step.entries.push_back(take_tokens(running_[i], count));
    room -= count;
    kept_room -= step.entries.back().kept_rows;
  }
  add_guesses(step);
  return step;
}

void Scheduler::add_guesses(Step& step) {
  int64_t room = std::min(kCheapRows, limits_.rows);
  for (const Step::Entry& entry : step.entries) room -= entry.count;
  for (Step::Entry& entry : step.entries) {
    Sequence& sequence = *entry.sequence;
    const Request& request = sequence.request;
    if (room <= 0 || !entry.samples || !request.speculates || request.sampling.penalties().has_effect() ||
        request.constraint || request.keep_logits_from)
      continue;
    const int64_t later_tokens = request.max_tokens - std::ssize(sequence.generated()) - 1;
    std::vector<Token> guesses = sequence.lookup.guess(sequence.tokens, std::min(room, later_tokens));
    if (!reserve(sequence, sequence.cached + std::ssize(guesses))) continue;
    room -= std::ssize(guesses);
    entry.count += std::ssize(guesses);
    entry.guesses = std::move(guesses);
  }
}

std::optional<Step> Scheduler::continuation_of(const Step& launched) {
  if (can_admit() || running_.size() != launched.entries.size()) return std::nullopt;
  for (const Step::Entry& entry : launched.entries) {
    Sequence& sequence = *entry.sequence;
    const bool goes_on = entry.draws() == 1 && !sequence.finish_reason &&
                         std::ssize(sequence.generated()) + 1 < sequence.request.max_tokens;
    if (!goes_on || sequence.request.constraint || !reserve(sequence, sequence.cached + 1))
      return std::nullopt;
  }
  Step step{.continues_previous = true};
  for (const Step::Entry& entry : launched.entries) step.entries.push_back(take_tokens(entry.sequence, 1));
  return step;
}

void Scheduler::commit(const Step& step, std::span<const Token> sampled) {
  for (const Step::Entry& entry : step.entries) {
    const std::span<const Token> drawn = sampled.first(entry.draws());
    sampled = sampled.subspan(drawn.size());
    Sequence& sequence = *entry.sequence;
    const int64_t known = entry.first + entry.count - std::ssize(entry.guesses);
    advance(entry.sequence, known, entry.samples ? std::optional(drawn[0]) : std::nullopt);
    if (entry.guesses.empty()) continue;

    // A draw after right guesses is the one that a step of its own would have made.
    const int64_t right = std::ranges::mismatch(entry.guesses, drawn).in1 - entry.guesses.begin();
    for (int64_t i = 1; i <= right; ++i) advance(entry.sequence, known + i, drawn[i]);
    sequence.cached = sequence.computed;
    sequence.lookup.learn(right);
  }
}

void Scheduler::advance(const std::shared_ptr<Sequence>& sequence, int64_t computed,
                        std::optional<Token> drawn) {
  if (sequence->finish_reason) return;
  if (drawn == kNoToken) {
    if (sequence->error.empty())
      sequence->error =
          "the model's logits are not finite; its weights are damaged, or overflow f16 (try bf16)";
    return finish(sequence, FinishReason::error);
  }
  sequence->computed = computed;
  pool_.share(sequence->pages, shareable_tokens(*sequence));
  if (computed < std::ssize(sequence->tokens)) return;

  const Request& request = sequence->request;
  if (drawn) {
    sequence->tokens.push_back(*drawn);
    if (std::ranges::count(request.stop_tokens, *drawn) > 0) return finish(sequence, FinishReason::stop);
    if (request.constraint) request.constraint->push(*drawn);
    if (request.constraint && request.constraint->is_closed()) return finish(sequence, FinishReason::stop);
  }
  if (std::ssize(sequence->generated()) == request.max_tokens) finish(sequence, FinishReason::length);
}

void Scheduler::finish(const std::shared_ptr<Sequence>& sequence, FinishReason reason) {
  if (sequence->finish_reason) return;
  sequence->finish_reason = reason;
  release(*sequence);
  std::erase(running_, sequence);
  std::erase(waiting_, sequence);
}

void Scheduler::fail(const std::shared_ptr<Sequence>& sequence, std::string_view error) {
  finish(sequence, FinishReason::error);
  sequence->finish_reason = FinishReason::error;
  sequence->error = error;
}

void Scheduler::fail_running(std::string_view error) {
  for (const auto& sequence : std::vector(running_)) fail(sequence, error);
}

}  // namespace treadle
