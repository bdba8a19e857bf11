// The scheduler against a stand-in for the model, whose next token is a hash of what the pages really hold.
#include <treadle/engine/scheduler.hpp>

#include <map>
#include <numeric>

#include <treadle/ops/batch.hpp>

#include "support/tiny_model.hpp"

namespace treadle {
namespace {

constexpr Token kStopToken = 0;

/// Mostly it repeats what came ten tokens before, so that guesses are often right.
Token next_token(std::span<const Token> past) {
  const uint32_t hash =
      std::accumulate(past.begin(), past.end(), 7U, [](uint32_t sum, Token t) { return sum * 31 + t; });
  return past.size() >= 10 && hash % 5 > 0 ? past[past.size() - 10] : static_cast<Token>(hash % 199);
}

class FakeRunner {
 public:
  explicit FakeRunner(const StepLimits& limits) : limits_(limits), slots_(limits.pages * kPageTokens, -1) {}

  std::vector<Token> run(const Step& step) {
    std::vector<Token> sampled;
    int64_t rows = 0;
    int64_t kept_rows = 0;
    std::map<int32_t, int> holders;
    for (const Step::Entry& entry : step.entries) {
      for (const int32_t page : entry.sequence->pages) shared_pages += ++holders[page] == 2 ? 1 : 0;
    }
    for (const Step::Entry& entry : step.entries) {
      for (int64_t page = entry.first / kPageTokens; page < std::ssize(entry.sequence->pages); ++page) {
        EXPECT_EQ(holders[entry.sequence->pages[page]], 1) << "a shared page is written";
      }
      std::vector<Token> past;
      for (int64_t position = 0; position < entry.first + entry.count; ++position) {
        Token& slot = slots_.at(int64_t{entry.sequence->pages.at(position / kPageTokens)} * kPageTokens +
                                position % kPageTokens);
        if (position >= entry.first)
          slot = step.continues_previous ? previous_.at(rows) : entry.token_at(position);
        past.push_back(slot);
        if (entry.first + entry.count - position <= entry.draws()) sampled.push_back(next_token(past));
      }
      rows += entry.count;
      kept_rows += entry.kept_rows;
    }
    EXPECT_GT(rows, 0);
    EXPECT_LE(rows, limits_.rows);
    EXPECT_LE(kept_rows - std::ssize(step.entries), limits_.kept_rows);
    EXPECT_LE(std::ssize(step.entries), limits_.sequences);
    return previous_ = sampled;
  }

  int shared_pages = 0;

 private:
  StepLimits limits_;
  std::vector<Token> slots_;
  std::vector<Token> previous_;
};

std::vector<Token> run_alone(const Request& request) {
  std::vector<Token> tokens = request.prompt;
  for (int64_t i = 0; i < request.max_tokens && (i == 0 || tokens.back() != kStopToken); ++i)
    tokens.push_back(next_token(tokens));
  return tokens;
}

TEST(Scheduler, EverySequenceGetsWhatItWouldAlone) {
  int continuations = 0;
  int preemptions = 0;
  int64_t guesses = 0;
  int shared_pages = 0;
  int partial_reuses = 0;
  for (uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
    const StepLimits limits = {.rows = 8 + below(90), .sequences = 1 + below(8), .pages = 4 + below(8)};
    Scheduler scheduler(limits);
    FakeRunner runner(limits);
    std::vector<std::shared_ptr<Sequence>> sequences;
    std::optional<std::pair<Step, std::vector<Token>>> ahead;

    while (sequences.size() < 12 || !scheduler.idle()) {
      if (sequences.size() < 12 && (scheduler.idle() || below(10) == 0)) {
        Request request = {test::random_prompt(1 + below(130), random()), below(120)};
        request.stop_tokens = {kStopToken};
        if (!sequences.empty() && below(3) > 0) {  // it starts as an earlier one did, or as that one went on
          const std::vector<Token>& earlier = sequences[below(std::ssize(sequences))]->tokens;
          const int64_t length = std::min<int64_t>(1 + below(200), std::ssize(earlier));
          request.prompt.resize(below(3) * below(20));
          request.prompt.insert(request.prompt.begin(), earlier.begin(), earlier.begin() + length);
          request.max_tokens = std::min(request.max_tokens, 4 * kPageTokens - std::ssize(request.prompt));
        }
        request.use_cache = below(8) > 0;
        request.speculates = seed % 2 == 0;
        scheduler.add(sequences.emplace_back(std::make_shared<Sequence>(request)));
      }
      if (!ahead) {
        const Step step = scheduler.next_step();
        ahead = {step, runner.run(step)};
      }
      const auto [step, sampled] = *std::exchange(ahead, std::nullopt);
      if (const auto next = seed % 2 == 0 ? std::nullopt : scheduler.continuation_of(step)) {
        ahead = {*next, runner.run(*next)};
        ++continuations;
      }
      for (const auto& entry : step.entries)
        preemptions += entry.first == 0 && !entry.sequence->generated().empty() ? 1 : 0;
      for (const auto& entry : step.entries) guesses += std::ssize(entry.guesses);
      scheduler.commit(step, sampled);
      if (below(100) == 0) {
        scheduler.finish(sequences[below(std::ssize(sequences))],
                         below(2) == 0 ? FinishReason::cancelled : FinishReason::error);
      }
    }

    for (const auto& sequence : sequences) {
      std::vector<Token> expected = run_alone(sequence->request);
      if (sequence->finish_reason >= FinishReason::cancelled) expected.resize(sequence->tokens.size());
      ASSERT_EQ(sequence->tokens, expected) << "seed " << seed;
      ASSERT_LT(sequence->reused.value_or(0),
                sequence->request.use_cache ? std::ssize(sequence->request.prompt) : 1);
      partial_reuses += sequence->reused.value_or(0) % kPageTokens > 0 ? 1 : 0;
    }
    ASSERT_EQ(scheduler.available_pages(), limits.pages);
    shared_pages += runner.shared_pages;
  }
  EXPECT_GT(continuations, 1000);
  EXPECT_GT(guesses, 1000);
  EXPECT_GT(preemptions, 10);
  EXPECT_GT(shared_pages, 1000);
  EXPECT_GT(partial_reuses, 50);
}

TEST(Scheduler, RefusedStepsFailOnlyWhatOutgrowsTheSmallerCache) {
  int failures = 0;
  int restrictions = 0;
  for (uint32_t seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
    StepLimits limits = {.rows = 64, .sequences = 4, .pages = 12, .idle_pages = below(3), .kept_rows = 9};
    Scheduler scheduler(limits);
    FakeRunner runner(limits);
    std::map<std::shared_ptr<Sequence>, int64_t> kept_rows;
    for (int i = 0; i < 6; ++i) {
      Request request = {test::random_prompt(1 + below(200), random()), 1 + below(60)};
      request.stop_tokens = {kStopToken};
      if (i % 2 == 0) request.keep_logits_from = 0;
      scheduler.add(kept_rows.emplace(std::make_shared<Sequence>(request), 0).first->first);
    }
    while (!scheduler.idle()) {
      const Step step = scheduler.next_step();
      if (step.entries.empty()) continue;
      if (limits.pages > 2 && below(20) == 0) {
        Scheduler::retract(step);
        limits.pages /= 2;
        scheduler.restrict_to(limits, "no room");
        runner = FakeRunner(limits);  // the pages' contents are gone
        ++restrictions;
        continue;
      }
      if (below(10) == 0) {
        Scheduler::retract(step);
        continue;
      }
      for (const auto& entry : step.entries) kept_rows[entry.sequence] += entry.kept_rows;
      scheduler.commit(step, runner.run(step));
    }
    for (const auto& [sequence, kept] : kept_rows) {
      if (sequence->finish_reason == FinishReason::error) {
        ASSERT_GT(std::ssize(sequence->tokens), limits.pages * kPageTokens);
        ASSERT_EQ(sequence->error, "no room");
        ++failures;
      } else {
        ASSERT_EQ(sequence->tokens, run_alone(sequence->request)) << "seed " << seed;
        ASSERT_EQ(kept, sequence->request.keep_logits_from ? std::ssize(sequence->tokens) - 1 : 0);
      }
    }
    ASSERT_EQ(scheduler.available_pages(), limits.pages);
  }
  EXPECT_GT(failures, 20);
  EXPECT_GT(restrictions, 100);
}

TEST(Scheduler, OldPrefixesDoNotMakeTheCacheGrowPastItsIdleLimit) {
  const StepLimits limits = {.rows = 512, .sequences = 1, .pages = 100, .idle_pages = 4};
  Scheduler scheduler(limits);
  FakeRunner runner(limits);
  for (uint32_t prompt = 0; prompt < 20; ++prompt) {
    scheduler.add(std::make_shared<Sequence>(Request{test::random_prompt(150, prompt), 1}));
    const Step step = scheduler.next_step();
    EXPECT_LT(std::ranges::max(step.entries[0].sequence->pages), 4 + 3);
    scheduler.commit(step, runner.run(step));
  }
}

TEST(Scheduler, EvictsTheLeastRecentlyUsedPrefixFromItsEnd) {
  const StepLimits limits = {.rows = 512, .sequences = 1, .pages = 6};
  Scheduler scheduler(limits);
  FakeRunner runner(limits);
  const auto reused_by = [&](uint32_t prompt, int64_t length) {
    const auto sequence = std::make_shared<Sequence>(Request{test::random_prompt(length, prompt), 1});
    scheduler.add(sequence);
    const Step step = scheduler.next_step();
    scheduler.commit(step, runner.run(step));
    return sequence->reused;
  };
  EXPECT_EQ(reused_by(1, 150), 0);
  EXPECT_EQ(reused_by(2, 150), 0);
  EXPECT_EQ(reused_by(1, 150), 149);
  EXPECT_EQ(reused_by(3, 100), 0);  // takes the last two pages of the second
  EXPECT_EQ(reused_by(1, 160), 150);
  EXPECT_EQ(reused_by(2, 150), 64);
}

}  // namespace
}  // namespace treadle
