// Takes training steps on given batches and saves what happened, for the Python tests to compare.
// Standard input is JSON: {device, compute, batches, out}, then `model` or else `config`, and optionally
// {lora: {rank, alpha, targets, base}, weights, recompute, threads, steps, accumulate, lr, max_norm}.
// The batches are taken in turn. Gradients are the first step's, and weights those after the last.
#include <iostream>
#include <nlohmann/json.hpp>

#include <treadle/core/parallel.hpp>
#include <treadle/formats/safetensors.hpp>
#include <treadle/models/trainable.hpp>
#include <treadle/ops/arrange.hpp>

using namespace treadle;

namespace {

TrainableModel model_for(const nlohmann::json& job) {
  TrainableOptions options = {.device = job.at("device") == "cuda" ? Device::cuda : Device::cpu,
                              .compute = job.at("compute") == "bf16" ? DType::bf16 : DType::f32,
                              .checkpoint_activations = job.value("recompute", false)};
  if (job.contains("lora")) {
    const auto& lora = job.at("lora");
    options.lora = {lora.at("rank"), lora.at("alpha"), lora.value("targets", std::vector<std::string>()),
                    parse_weights("base", lora.value("base", "auto"))};
  }
  if (job.contains("model")) return {*Checkpoint::open(job.at("model").get<std::string>()), options};
  return {describe_model(Config::read(job.at("config").get<std::string>())), options};
}

}  // namespace

int main() try {
  const auto job = nlohmann::json::parse(std::cin);
  if (job.contains("threads")) set_thread_count(job.at("threads"));
  TrainableModel model = model_for(job);
  if (job.contains("weights")) {
    const Safetensors file(job.at("weights").get<std::string>());
    for (const auto& [name, entry] : file.entries()) model.set_weight(name, file.read(name));
  }
  std::vector<TrainingBatch> batches;
  for (const auto& batch : job.at("batches"))
    batches.push_back({batch.at("tokens"), batch.at("positions"), batch.at("targets"), batch.at("starts")});

  std::map<std::string, Tensor> results = {{"evaluated", model.loss(batches.front())}};
  optim::FlatAdamW optimizer(model.parameters(),
                             {.weight_decay = 0.1, .max_norm = job.value("max_norm", 1.0)});
  std::vector<Tensor> losses, norms;
  for (int step = 0; step < job.value("steps", 1); ++step) {
    for (int left = job.value("accumulate", 1); left > 0; --left) {
      const TrainingBatch& batch = batches[losses.size() % batches.size()];
      losses.push_back(model.accumulate_gradients(batch, 1 / static_cast<float>(batch.tokens.size())));
    }
    for (const auto& [name, shape] : model.trained_tensors()) {
      if (step == 0) results["gradient." + name] = model.gradient(name);
    }
    norms.push_back(optimizer.step(job.value("lr", 0.0)));
  }
  for (const auto& [name, shape] : model.trained_tensors()) results["weight." + name] = model.weight(name);
  results["losses"] = stack(losses);
  results["norms"] = stack(norms);
  save_safetensors(job.at("out").get<std::string>(), results);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
