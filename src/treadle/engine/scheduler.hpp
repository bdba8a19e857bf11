// Decides which tokens each forward pass computes. It knows nothing of models or devices.
#pragma once

#include <deque>

#include <treadle/engine/page_pool.hpp>
#include <treadle/engine/sequence.hpp>
#include <treadle/engine/statistics.hpp>

namespace treadle {

struct StepLimits {
  int64_t rows;                    // tokens in a step; longer prompts go in chunks
  int64_t sequences;               // running at once; at most `rows`
  int64_t pages;                   // in the KV cache
  int64_t sequence_pages;          // the most that one sequence holds, shared or not
  int64_t idle_pages = INT64_MAX;  // the cache grows only while no more are kept for their prefixes alone
  int64_t kept_rows = INT64_MAX;   // of logits in a step, beyond one for each sequence
};

/// Serves sequences first come, first served. When pages run out, the newest gives its own up and is
/// recomputed later, so the oldest always makes progress as long as it would fit the cache alone. A
/// sequence starts after the longest prefix of its tokens that the cache still holds, and waits while another
/// is computing more of that prefix.
class Scheduler {
 public:
  explicit Scheduler(StepLimits limits) : limits_(limits), pool_(limits.pages, limits.idle_pages) {}

  const StepLimits& limits() const { return limits_; }

  void add(std::shared_ptr<Sequence> sequence) { waiting_.push_back(std::move(sequence)); }
  bool idle() const { return running_.empty() && waiting_.empty(); }
  int64_t available_pages() const { return pool_.available(); }
  EngineStatistics::Occupancy occupancy() const;

  /// Every earlier step must have been committed. It is empty if the last sequences have just failed.
  Step next_step();

  /// The step after `launched`, if it can be known before the tokens are: one more for the same sequences.
  std::optional<Step> continuation_of(const Step& launched);

  /// Takes back the latest step, which could not be launched.
  static void retract(const Step& step);

  /// Empties the cache, sets every sequence aside, and goes on within lower limits. Those that then outgrow
  /// the cache fail with `error`. Every other step must have been committed or retracted.
  void restrict_to(const StepLimits& limits, std::string error);
  void lift_limits_to(const StepLimits& limits);

  /// Takes the tokens that the step's entries drew, in order.
  void commit(const Step& step, std::span<const Token> sampled);

  /// Does nothing to a sequence that has already finished.
  void finish(const std::shared_ptr<Sequence>& sequence, FinishReason reason);

  /// Even one that has just finished.
  void fail(const std::shared_ptr<Sequence>& sequence, std::string_view error);
  void fail_running(std::string_view error);

 private:
  bool can_admit() const;
  void admit();
  void add_guesses(Step& step);
  void advance(const std::shared_ptr<Sequence>& sequence, int64_t computed, std::optional<Token> drawn);
  void release(Sequence& sequence);
  bool reserve(Sequence& sequence, int64_t positions);
  void preempt_newest();
  void fail_outgrown();

  StepLimits limits_;
  PagePool pool_;
  std::vector<std::shared_ptr<Sequence>> running_;  // oldest first
  std::deque<std::shared_ptr<Sequence>> waiting_;
  int64_t preemptions_ = 0;
  std::string restriction_error_;
};

}  // namespace treadle
