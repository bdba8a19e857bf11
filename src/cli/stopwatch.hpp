#pragma once

#include <functional>
#include <random>

#include <treadle/engine/engine.hpp>

namespace treadle::cli {

/// Each of `batch` sequences decodes `tokens` after a prompt of `depth`.
struct DecodeCase {
  int64_t batch;
  int64_t depth;
  int64_t tokens;
};

/// Times the engine as any caller drives it, so scheduling and sampling are included. Rates are tokens a
/// second.
class Stopwatch {
 public:
  /// Does the work that is to be timed, and returns its seconds.
  using Timer = std::function<double(const std::function<void()>& work)>;

  Stopwatch(Engine& engine, Sampling sampling) : engine_(engine), sampling_(std::move(sampling)) {}

  double prefill_rate(int64_t tokens, const Timer& time);
  double decode_rate(const DecodeCase& decode, const Timer& time);

 private:
  std::shared_ptr<Sequence> submit(int64_t prompt_tokens, int64_t max_tokens);
  void run_until(const Sequence& sequence, int64_t new_tokens);

  Engine& engine_;
  Sampling sampling_;
  std::mt19937 random_;
};

/// The plain Timer.
double seconds_of(const std::function<void()>& work);

}  // namespace treadle::cli
