#include <treadle/engine/engine.hpp>

#include <utility>

#include <treadle/core/check.hpp>
#include <treadle/core/units.hpp>

namespace treadle {
namespace {

int64_t choose_context(const ModelSpec& spec, const EngineOptions& options) {
  const int64_t context = options.context.value_or(spec.context);
  if (context < 1 || context > spec.context) {
    fail<OptionError>("context must be between 1 and this model's {} tokens, not {}", spec.context, context);
  }
  return context;
}

StepLimits choose_limits(Device device, const KvLayout& cache, int64_t context,
                         const EngineOptions& options) {
  if (!is_model_dtype(cache.dtype)) fail<OptionError>("kv must be f32, bf16 or f16, not {}", cache.dtype);
  // Enough rows to be limited by arithmetic, and few enough that activations stay small.
  const int64_t rows = options.chunk_tokens.value_or(device == Device::cuda ? 2048 : 512);
  if (rows < 1 || rows > 65535) fail<OptionError>("chunk_tokens must be between 1 and 65535, not {}", rows);
  const int64_t parallel = options.parallel.value_or(Engine::kMaxSequences);
  if (parallel < 1 || parallel > Engine::kMaxSequences)
    fail<OptionError>("parallel must be between 1 and {}, not {}", Engine::kMaxSequences, parallel);
  const int64_t sequences = std::min(rows, Engine::kMaxSequences);

  // The host's memory is shared with every other program; the GPU's mostly with this one's activations.
  const int64_t default_share = device == Device::cuda ? 85 : 50;
  const int64_t bytes =
      options.kv_memory ? *options.kv_memory : available_bytes(device) / 100 * default_share;
  if (bytes < cache.page_bytes()) {
    fail<OptionError>(
        "the KV cache needs at least {} bytes for this model, but kv_memory allows {}; raise it",
        cache.page_bytes(), bytes);
  }
  const int64_t sequence_pages = ceil_div(context, kPageTokens);
  const int64_t pages = std::min(bytes / cache.page_bytes(), sequences * sequence_pages);
  StepLimits limits = {rows, std::min(sequences, parallel), pages, std::min(pages, sequence_pages)};
  if (device == Device::cpu) return limits;
  limits.kept_rows = Engine::kMaxSequences;       // so that logits never take more than those of a full batch
  constexpr int64_t kIdleCacheBytes = 512 << 20;  // or old prefixes would fill the card in time
  if (!options.kv_memory) limits.idle_pages = kIdleCacheBytes / cache.page_bytes();
  return limits;
}

}  // namespace

Engine::Engine(Decoder model, const EngineOptions& options)
    : model_(std::move(model)),
      cache_(model_.spec.cache_layout(options.kv.value_or(model_.dtype()))),
      context_(choose_context(model_.spec, options)),
      limits_(choose_limits(model_.device(), cache_, context_, options)),
      vocabulary_(std::clamp(options.vocabulary.value_or(INT32_MAX), 1, model_.spec.vocabulary)),
      scheduler_(limits_),
      runner_(model_, limits_, cache_, vocabulary_) {}

void Engine::check_prompt(std::span<const Token> prompt) const {
  const int64_t length = std::ssize(prompt);
  if (length == 0) fail<ValueError>("the prompt is empty; give it at least one token");
  if (length > context_) {
    fail<ValueError>("the prompt has {} tokens, but the context holds {}; shorten it", length, context_);
  }
  if (length > max_length()) {
    fail<ValueError>("the prompt has {} tokens, but {} of KV cache hold {}; shorten it or raise kv_memory",
                     length, format_bytes(limits_.pages * cache_.page_bytes()), max_length());
  }
  for (const Token token : prompt) {
    if (token < 0 || token >= model_.spec.vocabulary) {
      fail<ValueError>(
          "the prompt holds token {}, but the model knows only {}; use the model's own tokenizer", token,
          model_.spec.vocabulary);
    }
  }
}

std::shared_ptr<Sequence> Engine::prepare(Request request) const {
  request.sampling.validate();
  if (request.max_tokens < 0)
    fail<OptionError>("max_tokens must not be negative, but is {}", request.max_tokens);
  for (const auto& [token, bias] : request.sampling.logit_bias) {
    if (token < 0 || token >= vocabulary_)
      fail<OptionError>("logit_bias names token {}, but the ids end at {}", token, vocabulary_ - 1);
  }
  check_prompt(request.prompt);
  const int64_t length = std::ssize(request.prompt);
  request.max_tokens = std::min(request.max_tokens, max_length() - length);
  if (request.logprobs && !request.keep_logits_from) request.keep_logits_from = length - 1;
  // On a GPU, guessing would cost the head start, and more rows may round differently.
  request.speculates = request.speculates && !runner_.is_asynchronous();
  return std::make_shared<Sequence>(std::move(request));
}

std::shared_ptr<Sequence> Engine::submit(Request request) {
  auto sequence = prepare(std::move(request));
  add(sequence);
  return sequence;
}

void Engine::add(std::shared_ptr<Sequence> sequence) {
  if (idle()) scheduler_.lift_limits_to(limits_);
  scheduler_.add(std::move(sequence));
}

std::optional<Engine::Launched> Engine::launch_next() {
  const Step step = scheduler_.next_step();
  try {
    if (!step.entries.empty()) return Launched{step, runner_.launch(step)};
  } catch (const OutOfMemoryError& error) {
    shrink(step, error.what());
  }
  return std::nullopt;
}

std::optional<Engine::Launched> Engine::launch_after(const Step& launched) {
  const std::optional<Step> step = scheduler_.continuation_of(launched);
  try {
    if (step) return Launched{*step, runner_.launch(*step)};
  } catch (const OutOfMemoryError&) {
    Scheduler::retract(*step);  // it is tried again when nothing is running
  }
  return std::nullopt;
}

/// Memory was taken by someone else, or was never enough. Each call lowers a limit or fails a sequence.
void Engine::shrink(const Step& refused, const char* error) {
  int64_t rows = 0;
  int64_t pages_wanted = 0;
  int64_t longest = 0;
  for (const Step::Entry& entry : refused.entries) {
    rows += entry.count;
    pages_wanted = std::max<int64_t>(pages_wanted, std::ranges::max(entry.sequence->pages) + 1);
    longest = std::max(longest, std::ssize(entry.sequence->pages));
  }
  Scheduler::retract(refused);

  StepLimits limits = scheduler_.limits();
  const int64_t held = runner_.page_count();
  const int64_t given_up = std::min(ceil_div(held, 8), std::max<int64_t>(held - longest, 0));
  constexpr int64_t kWorthGivingUp = 128 << 20;
  if (held < pages_wanted || given_up * cache_.page_bytes() >= kWorthGivingUp) {
    limits.pages = held - given_up;
  } else if (rows > 1) {
    limits.rows = rows / 2;
    limits.sequences = std::min(limits.sequences, limits.rows);
  } else {
    scheduler_.fail(refused.entries.front().sequence, error);
  }
  scheduler_.restrict_to(limits, error);
  runner_.release_memory();
}

void Engine::score_logits(const std::shared_ptr<Sequence>& sequence) {
  try {
    if (sequence->request.logprobs) sequence->score_logits(vocabulary_);
  } catch (const OutOfMemoryError& error) {
    scheduler_.fail(sequence, error.what());
  }
}

void Engine::step() {
  if (idle()) return;
  try {
    const std::optional<Launched> current = ahead_ ? std::exchange(ahead_, std::nullopt) : launch_next();
    if (!current) return;
    // Queue the following step before waiting for this one, so that the GPU never waits for the host. If a
    // sequence then turns out to have stopped, its extra token is dropped.
    if (runner_.is_asynchronous()) ahead_ = launch_after(current->step);
    scheduler_.commit(current->step, current->result());
    for (const Step::Entry& entry : current->step.entries) score_logits(entry.sequence);
  } catch (const std::exception& error) {
    ahead_.reset();
    scheduler_.fail_running(error.what());
    throw;
  }
}

}  // namespace treadle
