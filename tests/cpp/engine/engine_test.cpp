#include <treadle/engine/engine.hpp>

#include <set>

#include <treadle/core/parallel.hpp>
#include <treadle/ops/matmul.hpp>

#include "support/backends.hpp"
#include "support/tiny_model.hpp"

namespace treadle {
namespace {

using test::random_prompt;
using test::same_bits;

constexpr std::string_view kConfigs[] = {test::kTinyGpt2, test::kTinyLlama};

/// Runs the requests together, and returns the first one's sequence.
std::shared_ptr<Sequence> run(const Decoder& model, const std::vector<Request>& requests,
                              const EngineOptions& options = {}) {
  Engine engine(model, options);
  std::shared_ptr<Sequence> first;
  for (size_t i = requests.size(); i > 0; --i) first = engine.submit(requests[i - 1]);
  while (!engine.idle()) engine.step();
  return first;
}

Request sampled_request() { return {random_prompt(70, 1), 70, {.top_k = 50, .seed = 5}, {}, 0}; }

Tensor recomputed_logits(const Decoder& model, const Sequence& sequence, const EngineOptions& options = {}) {
  const Request request = {.prompt = {sequence.tokens.begin(), sequence.tokens.end() - 1},
                           .keep_logits_from = 0};
  return run(model, {request}, options)->joined_logits();
}

class SameBits : public test::BackendTest {};
INSTANTIATE_ON(cpu_backends, SameBits);

TEST_P(SameBits, CachedDecodeEqualsAFullRecompute) {
  for (const std::string_view config : kConfigs) {
    for (const DType dtype : test::kModelDTypes) {
      const Decoder model = test::tiny_decoder(config, dtype);
      const auto decoded = run(model, {sampled_request()});
      ASSERT_EQ(decoded->tokens.size(), 140);
      EXPECT_TRUE(same_bits(decoded->joined_logits(), recomputed_logits(model, *decoded)))
          << format_as(dtype);
    }
  }
}

TEST_P(SameBits, WhateverTheChunksThreadsNeighboursAndPreemptions) {
  const int threads = thread_count();
  for (const std::string_view config : kConfigs) {
    const Decoder model = test::tiny_decoder(config, DType::bf16);
    const Tensor alone = run(model, {sampled_request()})->joined_logits();
    for (const int64_t chunk : {1, 7, 64}) {
      set_thread_count(static_cast<int>(chunk % 5));
      EXPECT_TRUE(same_bits(run(model, {sampled_request()}, {.chunk_tokens = chunk})->joined_logits(), alone))
          << chunk;
    }
    set_thread_count(threads);
    const std::vector<Request> crowd = {
        sampled_request(), {random_prompt(60, 2), 90}, {random_prompt(3, 3), 40}};
    EXPECT_TRUE(same_bits(run(model, crowd)->joined_logits(), alone));
    const int64_t four_pages = 4 * model.spec.cache_layout(DType::bf16).page_bytes();
    EXPECT_TRUE(same_bits(run(model, crowd, {.kv_memory = four_pages})->joined_logits(), alone));
  }
}

class EngineTest : public test::BackendTest {
 protected:
  static Decoder model(std::string_view config = test::kTinyLlama, DType dtype = DType::f32) {
    return test::tiny_decoder(config, dtype, device());
  }
};
INSTANTIATE_ON(one_backend_for_each_device, EngineTest);

TEST_P(EngineTest, BatchesOfEverySizeDecodeAsTheCpuRecomputes) {
  for (const std::string_view config : kConfigs) {
    for (const auto& [weights, kv] : {std::pair{DType::f32, DType::f32},
                                      {DType::f32, DType::f16},
                                      {DType::f16, DType::f16},
                                      {DType::bf16, DType::bf16},
                                      {DType::bf16, DType::f32}}) {
      // They finish one after another, which passes through several buckets and their padding.
      std::vector<Request> requests = {sampled_request()};
      for (int i = 1; i < 36; ++i) requests.push_back({random_prompt(1 + i % 5, i), i});
      const auto decoded = run(model(config, weights), requests, {.kv = kv});
      std::vector<test::Expected> expected;
      const double rounding = std::max(test::rounding_error(weights), test::rounding_error(kv));
      for (const double logit :
           recomputed_logits(test::tiny_decoder(config, weights), *decoded, {.kv = kv}).to_vector<double>()) {
        expected.push_back({logit, 2e-4 + 100 * rounding});
      }
      EXPECT_TRUE(test::matches(decoded->joined_logits(), expected))
          << fmt::format("{} weights, {} cache", weights, kv);
    }
  }
}

TEST_P(EngineTest, ACachedPrefixGivesTheLogitsOfAColdRun) {
  const std::vector<Token> whole = random_prompt(200, 1);
  std::vector<Token> changed = whole;
  changed[100] = (changed[100] + 1) % 101;
  const std::vector<Token> shortened(whole.begin(), whole.begin() + 128);
  const std::vector<std::pair<std::vector<Token>, int64_t>> prompts_and_reuse = {
      {whole, 199}, {shortened, 64}, {changed, 64}, {random_prompt(260, 1), 200}};
  for (const std::string_view config : {test::kTinyGpt2, test::kTinyGemma}) {  // far beyond Gemma's window
    const Decoder decoder = model(config);
    for (const auto& [prompt, reuse] : prompts_and_reuse) {
      Engine engine(decoder);
      engine.submit({whole, 1});
      while (!engine.idle()) engine.step();
      const Request request = {prompt, 9, {.temperature = 0}, {}, std::ssize(prompt) - 1};
      const auto warm = engine.submit(request);
      const auto neighbour = engine.submit(request);
      const auto scored = engine.submit({.prompt = prompt, .keep_logits_from = 0});
      while (!engine.idle()) engine.step();
      EXPECT_EQ(warm->reused, reuse);
      EXPECT_EQ(neighbour->reused, reuse / kPageTokens * kPageTokens);
      EXPECT_EQ(scored->reused, 0);

      const Tensor cold = run(decoder, {request})->joined_logits();
      std::vector<test::Expected> expected;
      for (const double logit : cold.to_vector<double>()) expected.push_back({logit, 2e-4});
      for (const Tensor& logits : {warm->joined_logits(), neighbour->joined_logits()}) {
        EXPECT_TRUE(device() == Device::cpu ? same_bits(logits, cold) : test::matches(logits, expected));
      }
    }
  }
}

TEST_P(EngineTest, APromptGivesTheSameLogitsPaddedOrReplayed) {
  for (const std::string_view config : {test::kTinyGpt2, test::kTinyLlama, test::kTinyGemma}) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      const Decoder decoder = model(config, dtype);
      Engine engine(decoder);
      const auto logits_of = [&](const Request& request) {
        const auto sequence = engine.submit(request);
        while (!engine.idle()) engine.step();
        return sequence->joined_logits();
      };
      for (const int64_t length : {3, 17, 64, 70, 75, 290}) {  // the last has no room for padding
        const Request request = {random_prompt(length, length), 3, {.temperature = 0}, {}, length - 1, false};
        const Tensor first = logits_of(request);
        for (int again = 0; again < 2; ++again) EXPECT_TRUE(same_bits(logits_of(request), first)) << length;

        const Tensor unpadded = logits_of({.prompt = request.prompt, .keep_logits_from = 0});
        std::vector<test::Expected> expected;
        for (const double logit : unpadded.select(0, -1).to_vector<double>())
          expected.push_back({logit, 2e-4 + 100 * test::rounding_error(dtype)});
        EXPECT_TRUE(test::matches(first.select(0, 0), expected)) << length;
      }
    }
  }
}

TEST_P(EngineTest, AWideModelSplitsItsSumsAlikeWhenReplayed) {
  const Decoder decoder =
      model(R"({"model_type": "llama", "vocab_size": 101, "hidden_size": 1024, "intermediate_size": 3072,
      "num_attention_heads": 16, "num_hidden_layers": 2, "max_position_embeddings": 300})",
            DType::bf16);
  Engine engine(decoder);
  for (const int64_t length : {9, 30, 60}) {
    const auto logits = [&] {
      const auto sequence =
          engine.submit({random_prompt(length, length), 1, {.temperature = 0}, {}, length - 1, false});
      while (!engine.idle()) engine.step();
      return sequence->joined_logits();
    };
    const Tensor first = logits();
    EXPECT_TRUE(same_bits(logits(), first)) << length;
  }
}

TEST_P(EngineTest, SharedPagesLetMoreSequencesRunThanTheCacheWouldHold) {
  const Decoder decoder = model();
  Engine engine(decoder, {.kv_memory = 44 * decoder.spec.cache_layout(DType::f32).page_bytes()});
  const Request request = {random_prompt(260, 1), 3, {.temperature = 0}};
  const auto first = engine.submit(request);
  while (!engine.idle()) engine.step();
  std::vector<std::shared_ptr<Sequence>> crowd(40);
  for (auto& sequence : crowd) sequence = engine.submit(request);
  for (int step = 0; step < 4; ++step) engine.step();
  for (const auto& sequence : crowd) EXPECT_EQ(sequence->tokens, first->tokens);
}

TEST_P(EngineTest, RunsRepeatBitForBit) {
  const Decoder decoder = model(test::kTinyLlama, DType::bf16);
  Request request = sampled_request();
  request.max_tokens = 230;
  const auto first = run(decoder, {request});
  EXPECT_TRUE(same_bits(run(decoder, {request})->joined_logits(), first->joined_logits()));
  request.keep_logits_from.reset();
  EXPECT_EQ(run(decoder, {request})->tokens, first->tokens);
  request.sampling.seed = 6;
  EXPECT_NE(run(decoder, {request})->tokens, first->tokens);
}

TEST_P(EngineTest, PenaltiesFollowTheirFormulas) {
  Sampling sampling = {
      .temperature = 0, .repetition_penalty = 1.3F, .presence_penalty = 0.4F, .frequency_penalty = 0.3F};
  for (Token token = 0; token < 101; token += 3) sampling.logit_bias[token] = token % 2 == 0 ? 0.5F : -0.5F;
  // Beside others that soon end, and then for longer than the GPU's lists have room.
  const auto sequence = run(model(), {{random_prompt(12, 4), 285, sampling, {}, 11},
                                      {random_prompt(5, 5), 7},
                                      {random_prompt(9, 6), 15, {.presence_penalty = 2}}});
  const Tensor all_logits = sequence->joined_logits();
  for (int step = 0; step < 285; ++step) {
    std::vector<float> logits = all_logits.select(0, step).to_vector<float>();
    const auto past = std::span(sequence->tokens).first(12 + step);
    for (const Token token : std::set(past.begin(), past.end())) {
      const auto times = static_cast<float>(std::ranges::count(past.subspan(12), token));
      logits[token] = (logits[token] > 0 ? logits[token] / 1.3F : logits[token] * 1.3F) -
                      (times > 0 ? 0.4F + 0.3F * times : 0);
    }
    for (const auto& [token, bias] : sampling.logit_bias) logits[token] += bias;
    ASSERT_EQ(sequence->generated()[step], std::ranges::max_element(logits) - logits.begin()) << step;
  }
}

TEST_P(EngineTest, StopsOnAnyStopToken) {
  Request request = sampled_request();
  const std::vector<Token> free_run = run(model(), {request})->tokens;
  request.stop_tokens = {100000, free_run[80]};
  const auto stopped = run(model(), {request});
  EXPECT_EQ(stopped->finish_reason, FinishReason::stop);
  EXPECT_EQ(stopped->tokens, std::vector(free_run.begin(),
                                         std::find(free_run.begin() + 70, free_run.end(), free_run[80]) + 1));
}

// A step that runs ahead gets its inputs from beside the stream, in memory that queued work may still write.
TEST_P(EngineTest, StartsRightOnAGpuThatIsFarBehind) {
  if (device() == Device::cpu) GTEST_SKIP() << "only a GPU queues work";
  const Decoder decoder = model();
  const std::vector<Token> expected = run(decoder, {sampled_request()})->tokens;
  const Tensor large = Tensor::zeros({8192, 8192}, DType::f32, device());
  for (int i = 0; i < 20; ++i) matmul(large, large);
  std::vector<Tensor> junk(300);
  for (Tensor& block : junk) block = Tensor::full({1 << 17}, 0x7F, DType::u8, device());
  junk.clear();
  EXPECT_EQ(run(decoder, {sampled_request()})->tokens, expected);
}

TEST_P(EngineTest, NeverDrawsAnIdThatTheTokenizerLacks) {
  const auto sequence =
      run(model(), {{{50}, 200, {.temperature = 5, .repetition_penalty = 1.1F}}}, {.vocabulary = 10});
  EXPECT_EQ(std::ranges::max(sequence->generated()), 9);
}

TEST_P(EngineTest, NonFiniteLogitsFailOnlyTheirOwnRequest) {
  Decoder broken = model();
  broken.token_embedding.weight.write_rows(Tensor::full({1, broken.spec.width}, NAN), 100);
  Engine engine(broken, {.vocabulary = 100});
  const auto bad = engine.submit({{1, 100}, 9});
  const auto good = engine.submit({{1, 2}, 9});
  while (!engine.idle()) engine.step();
  EXPECT_EQ(bad->finish_reason, FinishReason::error);
  EXPECT_NE(bad->error.find("not finite"), std::string::npos);
  // This one reuses the page that the failed request filled with NaN.
  const auto later = engine.submit({{1}, 9});
  while (!engine.idle()) engine.step();
  EXPECT_EQ(good->generated().size(), 9);
  EXPECT_EQ(later->generated().size(), 9);
}

TEST_P(EngineTest, AFailedRequestLeavesNothingInTheCache) {
  Decoder broken = model();
  broken.token_embedding.weight.write_rows(Tensor::full({1, broken.spec.width}, NAN), 100);
  Engine engine(broken, {.chunk_tokens = 64, .vocabulary = 100});
  std::vector<Token> prompt(100, 1);
  prompt[60] = 100;
  engine.submit({prompt, 1});
  while (!engine.idle()) engine.step();
  const auto later = engine.submit({std::vector<Token>(60, 1), 9});
  while (!engine.idle()) engine.step();
  EXPECT_EQ(later->reused, 0);
  EXPECT_EQ(later->generated().size(), 9);
}

TEST_P(EngineTest, TheCacheGrowsOnlyWithUse) {
  Engine engine(model());
  const auto allocated = [] { return allocator_for(device()).statistics().allocated_bytes; };
  const int64_t before = allocated();
  for (int i = 0; i < 3; ++i) {
    engine.submit({.prompt = random_prompt(100, i), .max_tokens = 40, .use_cache = false});
    while (!engine.idle()) engine.step();
    EXPECT_EQ(allocated() - before, 3 * engine.cache_layout().page_bytes());
  }
}

TEST(Engine, ShrinksWhenTheGpuRunsOutOfMemory) {
  if (!cuda::is_available()) GTEST_SKIP() << cuda::unavailable_reason();
  const Decoder model = test::tiny_decoder(  // a page takes 8 MiB
      R"({"model_type": "llama", "vocab_size": 101, "hidden_size": 64, "intermediate_size": 64, "head_dim": 256,
          "num_attention_heads": 16, "num_hidden_layers": 4, "max_position_embeddings": 9000})",
      DType::f32, Device::cuda);
  Engine engine(model);
  const auto run_together = [&](const std::vector<int64_t>& lengths) {
    std::vector<std::shared_ptr<Sequence>> all;
    all.reserve(lengths.size());
    for (const int64_t length : lengths) {
      all.push_back(engine.submit({.prompt = random_prompt(length, all.size()),
                                   .max_tokens = 140,
                                   .sampling = {.temperature = 0},
                                   .use_cache = false}));
    }
    while (!engine.idle()) engine.step();
    return all;
  };
  std::vector<int64_t> lengths(30, 20);  // 90 pages
  lengths.push_back(8000);               // 128 on its own

  Tensor taken = Tensor::empty({available_bytes(Device::cuda) - (600 << 20)}, DType::u8, Device::cuda);
  const auto cramped = run_together(lengths);
  EXPECT_GT(engine.occupancy().preemptions, 0);
  EXPECT_EQ(cramped.back()->finish_reason, FinishReason::error);
  EXPECT_NE(cramped.back()->error.find("out of GPU memory"), std::string::npos);

  taken = {};
  const auto roomy = run_together(lengths);
  EXPECT_EQ(roomy.back()->finish_reason, FinishReason::length);
  for (size_t i = 0; i + 1 < lengths.size(); ++i) EXPECT_EQ(cramped[i]->tokens, roomy[i]->tokens) << i;
}

TEST(Engine, CapsOutputAtTheContext) {
  const Decoder model = test::tiny_decoder(test::kTinyGpt2);
  const auto sequence = run(model, {{random_prompt(60, 1), 100}}, {.context = 64});
  EXPECT_EQ(sequence->generated().size(), 4);
  EXPECT_EQ(sequence->finish_reason, FinishReason::length);
  EXPECT_EQ(run(model, {{random_prompt(300, 1), 100}})->generated().size(), 0);
}

TEST(Engine, RefusesWhatCannotRun) {
  const Decoder model = test::tiny_decoder(test::kTinyGpt2);
  EXPECT_ERROR(run(model, {{random_prompt(65, 1), 1}}, {.context = 64}),
               "the prompt has 65 tokens, but the context holds 64");
  EXPECT_ERROR(run(model, {{random_prompt(65, 1), 1}}, {.kv_memory = 100000}),
               "of KV cache hold 64; shorten it or raise kv_memory");
  EXPECT_ERROR(run(model, {}, {.kv_memory = 10}), "the KV cache needs at least");
  EXPECT_ERROR(run(model, {}, {.context = 301}), "this model's 300 tokens, not 301");
  EXPECT_ERROR(run(model, {{{}, 1}}), "the prompt is empty");
  EXPECT_ERROR(run(model, {{{101}, 1}}), "token 101");
  EXPECT_ERROR(run(model, {{{1}, 1, {.temperature = NAN}}}), "temperature must be between 0 and 100");
  EXPECT_ERROR(run(model, {{{1}, 1, {.top_p = 1.5F}}}), "top_p must be between 0 and 1, not 1.5");
}

}  // namespace
}  // namespace treadle
