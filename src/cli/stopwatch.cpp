#include <cli/stopwatch.hpp>

#include <cli/output.hpp>
#include <treadle/core/check.hpp>

namespace treadle::cli {

double seconds_of(const std::function<void()>& work) {
  const auto start = Clock::now();
  work();
  return seconds_between(start);
}

double Stopwatch::prefill_rate(int64_t tokens, const Timer& time) {
  const auto sequence = submit(tokens, 1);
  return static_cast<double>(tokens) / time([&] { run_until(*sequence, 1); });
}

double Stopwatch::decode_rate(const DecodeCase& decode, const Timer& time) {
  std::vector<std::shared_ptr<Sequence>> batch(decode.batch);
  for (auto& sequence : batch) sequence = submit(decode.depth, engine_.max_length());
  const auto generated = [&] {
    int64_t total = 0;
    for (const auto& sequence : batch) total += std::ssize(sequence->generated());
    return total;
  };
  run_until(*batch.back(), 1);
  const int64_t wanted = generated() + decode.batch * decode.tokens;
  const double seconds = time([&] { run_until(*batch.back(), 1 + decode.tokens); });
  // Early sequences decode while later ones are still being prefilled, and so need more room.
  TREADLE_CHECK(generated() == wanted,
                "some sequences ran out of context or KV cache while being timed; lower --batch or --depth");
  for (const auto& sequence : batch) engine_.cancel(sequence);
  return static_cast<double>(decode.batch * decode.tokens) / seconds;
}

std::shared_ptr<Sequence> Stopwatch::submit(int64_t prompt_tokens, int64_t max_tokens) {
  std::vector<Token> prompt(prompt_tokens);
  for (Token& token : prompt) token = static_cast<Token>(random_() % engine_.model().spec.vocabulary);
  return engine_.submit(
      {.prompt = std::move(prompt), .max_tokens = max_tokens, .sampling = sampling_, .use_cache = false});
}

void Stopwatch::run_until(const Sequence& sequence, int64_t new_tokens) {
  while (std::ssize(sequence.generated()) < new_tokens) {
    TREADLE_CHECK(!sequence.finish_reason, "{}", sequence.error);
    engine_.step();
  }
}

}  // namespace treadle::cli
