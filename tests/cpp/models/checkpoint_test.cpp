#include <treadle/models/checkpoint.hpp>

#include "support/backends.hpp"
#include "support/tiny_model.hpp"

namespace treadle {
namespace {

class CheckpointTest : public testing::Test {
 protected:
  Decoder load(std::string_view config = test::kTinyGpt2) const {
    test::write_model(folder, config, tensors);
    return load_decoder(*Checkpoint::open(folder.path()), Weights::f32, Device::cpu);
  }

  test::TempFolder folder;
  std::map<std::string, Tensor> tensors = test::random_tensors(test::kTinyGpt2);
  const Tensor embedding = tensors.at("transformer.wte.weight");
};

TEST_F(CheckpointTest, EitherTiedMatrixServesAsBoth) {
  EXPECT_TRUE(test::same_bits(load().head.weight.unpack(), embedding));
  tensors["lm_head.weight"] = embedding;
  EXPECT_TRUE(load().spec.tied);
  tensors.erase("transformer.wte.weight");
  EXPECT_TRUE(test::same_bits(load().token_embedding.weight.unpack(), embedding));
}

TEST_F(CheckpointTest, TiedMatricesThatDifferAreBothKept) {
  tensors["lm_head.weight"] = normal(0, 1, embedding.shape(), 99);
  const Decoder model = load();
  EXPECT_TRUE(test::same_bits(model.token_embedding.weight.unpack(), embedding));
  EXPECT_TRUE(test::same_bits(model.head.weight.unpack(), tensors["lm_head.weight"]));
}

TEST_F(CheckpointTest, AnUntiedModelNeedsItsHead) {
  tensors = test::random_tensors(test::kTinyLlama);
  tensors.erase("lm_head.weight");
  EXPECT_ERROR(load(test::kTinyLlama), "lm_head.weight is missing");
}

TEST_F(CheckpointTest, TheTrunksPrefixAndOldBuffersAreOptional) {
  std::map<std::string, Tensor> bare = {{"h.0.attn.bias", Tensor::zeros({1})},
                                        {"v_head.weight", Tensor::zeros({1})}};
  for (const auto& [name, tensor] : tensors) bare[name.substr(name.find('.') + 1)] = tensor;
  tensors = bare;
  EXPECT_TRUE(test::same_bits(load().head.weight.unpack(), embedding));
}

TEST_F(CheckpointTest, GemmaIsTiedWithoutSayingSoAndAddsOneToItsNorms) {
  tensors = test::random_tensors(test::kTinyGemma);
  ASSERT_FALSE(tensors.contains("lm_head.weight"));
  const Decoder model = load(test::kTinyGemma);
  EXPECT_TRUE(test::same_bits(model.head.weight.unpack(), tensors["model.embed_tokens.weight"]));
  EXPECT_EQ(model.final_norm.weight.to_vector<float>()[0],
            1 + tensors["model.norm.weight"].to_vector<float>()[0]);
}

TEST_F(CheckpointTest, AMultimodalModelMayLeaveOnlyItsOtherPartsUnused) {
  const std::string config = fmt::format(R"({{"model_type": "gemma3", "text_config": {}}})", test::kTinyGpt2);
  EXPECT_ERROR(load(config), R"(text_config: the architecture "gpt2" is not supported)");
  const std::string gemma = R"({"model_type": "gemma3", "text_config": {"vocab_size": 9, "hidden_size": 8,
      "intermediate_size": 8, "head_dim": 2, "num_hidden_layers": 1}})";
  tensors = {{"vision_tower.vision_model.encoder.layers.0.mlp.fc1.bias", Tensor::zeros({1})}};
  for (const auto& [name, tensor] : test::random_tensors(gemma)) tensors["language_model." + name] = tensor;
  EXPECT_EQ(load(gemma).blocks.size(), 1);
  tensors["language_model.model.layers.1.input_layernorm.weight"] = Tensor::zeros({8});
  EXPECT_ERROR(load(gemma), R"(no place for "language_model.model.layers.1.input_layernorm.weight")");
}

TEST_F(CheckpointTest, WeightsThatContradictTheConfigAreRefused) {
  tensors["transformer.h.2.ln_1.weight"] = Tensor::zeros({72});
  EXPECT_ERROR(load(), R"(no place for "transformer.h.2.ln_1.weight")");
  tensors["transformer.ln_f.bias"] = Tensor::zeros({72}, DType::i32);
  EXPECT_ERROR(load(), "transformer.ln_f.bias holds i32");
  tensors["transformer.wpe.weight"] = Tensor::zeros({299, 72});
  EXPECT_ERROR(load(), "transformer.wpe.weight has shape [299, 72], not [300, 72]");
}

TEST(RandomDecoder, AModelThatCannotFitIsRefusedBeforeAllocating) {
  EXPECT_ERROR(test::tiny_decoder(R"({"model_type": "llama", "intermediate_size": 16000000})"),
               "the model needs 25.2 TB, but cpu has");
}

TEST(RandomDecoder, TheRefusalNamesWeightsThatWouldFit) {
  // Its 32 layers each have three matrices of this many rows of 4,096. In q8_0 they fill 0.7 of the memory.
  const int64_t rows = round_up(available_bytes(Device::cpu) / 100 * 66 / (int64_t{32} * 3 * 4096), 32);
  const std::string config = fmt::format(
      R"({{"model_type": "llama", "vocab_size": 32, "num_attention_heads": 1, "head_dim": 32, "intermediate_size": {}}})",
      rows);
  EXPECT_ERROR(test::tiny_decoder(config), "--weights q8_0 would fit");
}

}  // namespace
}  // namespace treadle
