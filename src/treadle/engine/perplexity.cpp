#include <treadle/engine/perplexity.hpp>

#include <cmath>
#include <ranges>

#include <treadle/core/check.hpp>
#include <treadle/engine/engine.hpp>
#include <treadle/models/adapter.hpp>
#include <treadle/models/loader.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/indexing.hpp>
#include <treadle/ops/reduce.hpp>
#include <treadle/ops/softmax.hpp>

namespace treadle {
namespace {

constexpr int64_t kUsualContext = 512;
constexpr int64_t kLeastContext = 3;  // scores one token
constexpr int64_t kStepTokens = 256;
constexpr int64_t kScoredRows = 16;  // at once, which keeps the temporaries small

class Mean {
 public:
  void add(const Tensor& samples) {
    for (const double sample : samples.to_vector<double>()) {
      ++count_;
      sum_ += sample;
      squares_ += sample * sample;
    }
  }

  int64_t count() const { return std::llround(count_); }

  Perplexity::Estimate estimate() const {
    const double mean = sum_ / count_;
    return {mean, std::sqrt(std::max(squares_ / count_ - mean * mean, 0.0) / std::max(count_ - 1, 1.0))};
  }

  Perplexity::Estimate exponential() const {
    const auto [mean, error] = estimate();
    return {std::exp(mean), std::exp(mean) * error};
  }

 private:
  double count_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

class Scores {
 public:
  /// `logits` are the model's, then any reference's. `targets` are the tokens that came next.
  void add(const std::vector<Tensor>& logits, std::span<const Token> targets) {
    const Tensor own = log_softmax(logits.front(), 1);
    const Tensor index =
        Tensor::from_vector(std::vector(targets.begin(), targets.end()), own.device()).unsqueeze(1);
    surprise_.add(-gather(own, 1, index));
    if (logits.size() == 1) return;
    const Tensor reference = log_softmax(logits.back(), 1);
    reference_surprise_.add(-gather(reference, 1, index));
    divergence_.add(sum(exp(reference) * (reference - own), {1}));
    agreement_.add(eq(argmax(own, 1), argmax(reference, 1)));
  }

  void report(Perplexity& result) const {
    result.perplexity = surprise_.exponential();
    result.scored_tokens = surprise_.count();
    TREADLE_CHECK(!std::isnan(result.perplexity.value),
                  "the model's logits are not finite; its weights are damaged, or overflow f16 (try bf16)");
    if (divergence_.count() == 0) return;
    result.comparison = {reference_surprise_.exponential(), divergence_.estimate(), agreement_.estimate()};
  }

 private:
  Mean surprise_, reference_surprise_, divergence_, agreement_;
};

/// The engines take steps of one size, so their logits arrive in the same runs of rows.
void score_chunk(const std::vector<std::unique_ptr<Engine>>& engines, std::span<const Token> chunk,
                 Scores& scores) {
  int64_t position = std::ssize(chunk) / 2;
  std::vector<std::shared_ptr<Sequence>> sequences;
  sequences.reserve(engines.size());
  for (const auto& engine : engines) {
    sequences.push_back(engine->submit(
        {.prompt = {chunk.begin(), chunk.end() - 1}, .keep_logits_from = position, .use_cache = false}));
  }
  while (position + 1 < std::ssize(chunk)) {
    for (size_t i = 0; i < engines.size(); ++i) {
      while (sequences[i]->logits.empty()) engines[i]->step();
    }
    const int64_t rows = sequences.front()->logits.front().size(0);
    for (int64_t row = 0; row < rows; row += kScoredRows) {
      const int64_t count = std::min(kScoredRows, rows - row);
      std::vector<Tensor> logits;
      logits.reserve(sequences.size());
      for (const auto& sequence : sequences) logits.push_back(sequence->logits.front().narrow(0, row, count));
      scores.add(logits, chunk.subspan(position + 1 + row, count));
    }
    for (const auto& sequence : sequences) sequence->logits.erase(sequence->logits.begin());
    position += rows;
  }
}

std::unique_ptr<Checkpoint> open_reference(const PerplexityOptions& options, const ModelSpec& spec,
                                           std::string_view text, const std::vector<Token>& tokens) {
  const std::filesystem::path path = locate_supported_model(*options.reference, options.load.on_download);
  std::unique_ptr<Checkpoint> reference = Checkpoint::open(path);
  TREADLE_CHECK(
      reference->spec().vocabulary == spec.vocabulary && Tokenizer::load(path).encode(text) == tokens,
      "{} has another vocabulary or splits the text differently, so it cannot be the reference",
      *options.reference);
  return reference;
}

}  // namespace

Perplexity measure_perplexity(const std::string& model, std::string_view text,
                              const PerplexityOptions& options) {
  if (options.chunks && *options.chunks < 1)
    fail<OptionError>("chunks must be at least 1, not {}", *options.chunks);
  if (options.load.context && *options.load.context < kLeastContext) {
    fail<OptionError>("context must be at least {}, not {}", kLeastContext, *options.load.context);
  }
  const Device device = options.load.prepare_device();
  const std::filesystem::path path = locate_supported_model(model, options.load.on_download);
  const std::unique_ptr<Checkpoint> checkpoint =
      open_with_adapter(path, options.load.adapter, options.load.weights);
  const Tokenizer tokenizer = Tokenizer::load(path);
  const std::vector<Token> tokens = tokenizer.encode(text);
  const std::optional<Token> bos = tokenizer.bos();
  const bool adds_bos =
      bos && std::ranges::equal(tokenizer.encode("") | std::views::take(1), std::array{*bos});

  const int64_t length = std::ssize(tokens);
  Perplexity result{
      .context = options.load.context.value_or(
          std::min({kUsualContext, int64_t{checkpoint->spec().context}, std::max(length, kLeastContext)}))};
  if (length < result.context) {
    fail<ValueError>("the text has {} tokens, but a chunk needs {}; give it more text, or a smaller context",
                     length, result.context);
  }
  if (const Token highest = std::ranges::max(tokens); highest >= checkpoint->spec().vocabulary) {
    fail<ValueError>("the text holds token {}, but the model knows only {}", highest,
                     checkpoint->spec().vocabulary);
  }

  EngineOptions engine_options = options.load.engine_options();
  engine_options.context = result.context;
  engine_options.chunk_tokens = kStepTokens;
  const auto reference =
      options.reference ? open_reference(options, checkpoint->spec(), text, tokens) : nullptr;
  std::vector<std::unique_ptr<Engine>> engines;
  engines.push_back(
      std::make_unique<Engine>(load_decoder(*checkpoint, options.load.weights, device), engine_options));
  if (reference) {
    engine_options.kv = DType::f32;  // its own rounding must not count against the model
    engines.push_back(
        std::make_unique<Engine>(load_decoder(*reference, std::nullopt, device), engine_options));
  }

  const int64_t chunks = std::min(length / result.context, options.chunks.value_or(INT64_MAX));
  Scores scores;
  while (result.chunks < chunks) {
    const auto first = tokens.begin() + result.chunks++ * result.context;
    std::vector<Token> chunk(first, first + result.context);
    if (adds_bos) chunk.front() = *bos;
    score_chunk(engines, chunk, scores);
    scores.report(result);
    if (options.on_chunk) options.on_chunk(result, chunks);
  }
  return result;
}

}  // namespace treadle
