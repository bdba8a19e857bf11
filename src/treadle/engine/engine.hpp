// Generation at the level of token ids: sequences in, steps, tokens out.
#pragma once

#include <treadle/engine/options.hpp>
#include <treadle/engine/runner.hpp>
#include <treadle/engine/scheduler.hpp>

namespace treadle {

/// Batches whatever sequences it has been given. Use it from one thread at a time.
class Engine {
 public:
  static constexpr int64_t kMaxSequences = 256;

  explicit Engine(Decoder model, const EngineOptions& options = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  const Decoder& model() const { return model_; }
  const KvLayout& cache_layout() const { return cache_; }

  /// The longest sequence that both the context and the KV cache allow.
  int64_t max_length() const { return std::min(context_, limits_.pages * kPageTokens); }

  int64_t cache_pages() const { return limits_.pages; }

  int64_t parallel() const { return limits_.sequences; }
  EngineStatistics::Occupancy occupancy() const { return scheduler_.occupancy(); }

  /// Queues a request, or throws a ValueError that says why it cannot run. Steps then fill in the result.
  std::shared_ptr<Sequence> submit(Request request);

  /// The same in two parts. Any thread may check and prepare at any time.
  void check_prompt(std::span<const Token> prompt) const;
  std::shared_ptr<Sequence> prepare(Request request) const;
  void add(std::shared_ptr<Sequence> sequence);

  void cancel(const std::shared_ptr<Sequence>& sequence) {
    scheduler_.finish(sequence, FinishReason::cancelled);
  }

  bool idle() const { return scheduler_.idle(); }

  /// Completes one forward pass. If there is no memory for it, the engine shrinks instead, until it is next
  /// idle, and fails only a sequence that does not fit alone. If it throws, the running sequences finish with
  /// the error too.
  void step();

 private:
  struct Launched {
    Step step;
    Runner::Result result;
  };

  std::optional<Launched> launch_next();
  std::optional<Launched> launch_after(const Step& launched);
  void shrink(const Step& refused, const char* error);
  void score_logits(const std::shared_ptr<Sequence>& sequence);

  Decoder model_;
  KvLayout cache_;
  int64_t context_;
  StepLimits limits_;
  int32_t vocabulary_;
  Scheduler scheduler_;
  Runner runner_;
  std::optional<Launched> ahead_;  // already running on the GPU
};

}  // namespace treadle
