#include <treadle/core/parallel.hpp>
#include <treadle/engine/engine.hpp>

#include "support/backends.hpp"
#include "support/tiny_model.hpp"

namespace treadle {
namespace {

class ChunkedBits : public test::BackendTest {
 protected:
  /// The chunk's size also chooses the threads, and the length of a neighbour.
  static void expect_in_any_chunks(const Decoder& model, int64_t tokens) {
    const int threads = thread_count();
    const auto logits_in_chunks_of = [&](int64_t chunk) {
      set_thread_count(static_cast<int>(chunk % 3 + 1));
      Engine engine(model, {.chunk_tokens = chunk});
      engine.submit({test::random_prompt(chunk % 50 + 1, 2), 20});
      const auto sequence = engine.submit({.prompt = test::random_prompt(tokens, 1), .keep_logits_from = 0});
      while (!engine.idle()) engine.step();
      return sequence->joined_logits();
    };
    const Tensor whole = logits_in_chunks_of(256);
    for (const int64_t chunk : {1, 2, 8, 63})
      EXPECT_TRUE(test::same_bits(logits_in_chunks_of(chunk), whole)) << chunk;
    set_thread_count(threads);
  }
};
INSTANTIATE_ON(cpu_backends, ChunkedBits);

TEST_P(ChunkedBits, WithAWindowAndASoftCap) {
  Decoder model = test::tiny_decoder(test::kTinyGemma, DType::bf16);
  model.spec.attention_soft_cap = 4;
  expect_in_any_chunks(model, 270);
}

TEST_P(ChunkedBits, InEveryWeightFormat) {
  const ModelSpec spec = test::spec_of(R"({"model_type": "llama", "vocab_size": 101, "hidden_size": 256,
      "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 1, "num_hidden_layers": 1,
      "max_position_embeddings": 100})");
  for (const WeightsInfo& info : kAllWeights) {
    if (info.weights == Weights::fp8) continue;  // which only a GPU runs
    SCOPED_TRACE(info.name);
    expect_in_any_chunks(random_decoder(spec, info.weights, Device::cpu, test::kTinyDeviation), 41);
  }
}

}  // namespace
}  // namespace treadle
