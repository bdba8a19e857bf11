// What the Python tests, which compare every gradient with transformers, cannot see.
#include <treadle/models/trainable.hpp>

#include <numeric>

#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/reduce.hpp>

#include "support/backends.hpp"
#include "support/tiny_model.hpp"

namespace treadle {
namespace {

TrainingBatch two_documents(int32_t first, int32_t second) {
  TrainingBatch batch = {test::random_prompt(first + second, 1),
                         std::vector<int32_t>(first + second),
                         test::random_prompt(first + second, 2),
                         {0, first, first + second}};
  std::iota(batch.positions.begin(), batch.positions.begin() + first, 0);
  std::iota(batch.positions.begin() + first, batch.positions.end(), 0);
  return batch;
}

class Trainable : public test::BackendTest {
 protected:
  static TrainableModel make(std::string_view config, TrainableOptions options = {}) {
    options.device = device();
    return {test::spec_of(config), options, test::kTinyDeviation};
  }
};
INSTANTIATE_ON(all_backends, Trainable);

TEST_P(Trainable, GivesTheGradientsOfTheBestInstructionSet) {
  const auto check = [&](std::string_view config, DType compute, const std::optional<LoraOptions>& lora) {
    const test::TempFolder folder;
    const auto tensors = test::random_tensors(config);
    const ModelSpec spec = test::spec_of(config);
    for (const TensorSpec& tensor : spec.tensors()) {
      if (tensor.is_norm_weight()) tensors.at(tensor.name) -= spec.norm_offset;  // or Gemma's would be near 2
    }
    test::write_model(folder, config, tensors);
    const auto gradients_of = [&](const TrainableOptions& options) {
      TrainableModel model(*Checkpoint::open(folder.path()), options);
      if (lora) model.parameters().assign(normal(0, 0.03, model.parameters().values.shape(), 0));
      const double loss = model.accumulate_gradients(two_documents(70, 13), 1).item().real();
      return std::pair(loss, model.parameters().gradients.to(Device::cpu));
    };
    const auto [loss, gradients] = gradients_of({device(), compute, lora});
    cpu::use_instruction_set(cpu::instruction_sets().front());
    const auto [expected_loss, expected] = gradients_of({.lora = lora});
    SetUp();
    const double tolerance = compute == DType::f32 ? 1e-4 : 0.1;
    EXPECT_NEAR(loss / expected_loss, 1, tolerance / 20) << config;
    EXPECT_LT((norm(gradients - expected) / norm(expected)).item().real(), tolerance) << config;
  };
  for (const std::string_view config : {test::kTinyGpt2, test::kTinyLlama, test::kTinyGemma}) {
    for (const DType compute : {DType::f32, DType::bf16}) check(config, compute, {});
    check(config, DType::bf16, LoraOptions{.rank = 3});
  }
}

TEST_P(Trainable, AnnouncesGradientsOnlyWhenTheyAreComplete) {
  for (const std::string_view config : {test::kTinyGpt2, test::kTinyLlama}) {
    TrainableModel model = make(config, {.checkpoint_activations = config == test::kTinyGpt2});
    const Tensor& gradients = model.parameters().gradients;
    const Tensor announced = Tensor::empty(gradients.shape(), DType::f32, device());
    int64_t end = gradients.numel(), calls = 0;
    model.accumulate_gradients(two_documents(9, 4), 1, [&](int64_t first) {
      EXPECT_LT(first, end);
      announced.slice(0, first, end).copy_(gradients.slice(0, first, end));
      end = first;
      ++calls;
    });
    EXPECT_EQ(end, 0);
    EXPECT_GT(calls, 4 * std::ssize(model.spec().blocks));
    EXPECT_TRUE(equal(announced, gradients));
  }
}

TEST_P(Trainable, SkipsAStepWhoseGradientsAreNotFinite) {
  TrainableModel model = make(test::kTinyGpt2, {.compute = DType::bf16});
  const auto& [values, gradients, rounded, first_decaying] = model.parameters();
  optim::FlatAdamW optimizer(model.parameters());
  const Tensor before = values.clone();
  gradients.fill_(1).select(0, 5).fill_(INFINITY);
  EXPECT_FALSE(std::isfinite(optimizer.step(0.1).item().real()));
  EXPECT_TRUE(equal(values, before));
  EXPECT_EQ(norm(optimizer.state().exp_avg).item().real(), 0);

  model.accumulate_gradients(two_documents(9, 4), 1);
  EXPECT_GT(optimizer.step(0.1).item().real(), 0);
  EXPECT_FALSE(equal(values, before));
  EXPECT_TRUE(equal(rounded, values.to(DType::bf16)));
  EXPECT_EQ(norm(gradients).item().real(), 0);
}

TEST_P(Trainable, ABatchWithoutTargetsHasNoLoss) {
  TrainableModel model = make(test::kTinyGpt2);
  TrainingBatch batch = two_documents(3, 2);
  batch.targets.assign(5, TrainingBatch::kIgnored);
  EXPECT_EQ(model.accumulate_gradients(batch, 1).item().real(), 0);
  EXPECT_EQ(norm(model.parameters().gradients).item().real(), 0);
}

TEST(TrainableInput, IsRefusedByName) {
  const ModelSpec spec = test::spec_of(test::kTinyGpt2);
  EXPECT_ERROR(TrainableModel(spec, {.compute = DType::f16}), "f32 or bf16, not f16");
  EXPECT_ERROR(TrainableModel(spec, {.lora = LoraOptions{.rank = 0}}), "rank must be from 1");
  EXPECT_ERROR(TrainableModel(spec, {.lora = LoraOptions{.targets = {"proj"}}}),
               "'proj' names no projection");

  TrainableModel model(spec, {});
  const auto run_with = [&](std::vector<int32_t> TrainingBatch::* member, int32_t value) {
    TrainingBatch batch = two_documents(3, 2);
    (batch.*member)[1] = value;
    model.loss(batch);
  };
  EXPECT_ERROR(run_with(&TrainingBatch::tokens, 101), "row 1 of a batch has token 101");
  EXPECT_ERROR(run_with(&TrainingBatch::positions, 300), "position 300");
  EXPECT_ERROR(run_with(&TrainingBatch::targets, -1), "target -1");
  EXPECT_ERROR(run_with(&TrainingBatch::document_starts, 0), "must rise");
  EXPECT_ERROR(model.loss({}), "a batch needs tokens");
  EXPECT_ERROR(model.weight("lm_head.weight"), "does not train a tensor named lm_head.weight");
  EXPECT_ERROR(model.set_weight("transformer.ln_f.bias", Tensor::zeros({3})), "must be floats of shape [72]");
  EXPECT_ERROR(optim::FlatAdamW(model.parameters(), {.beta2 = 1}), "below 1");
}

}  // namespace
}  // namespace treadle
