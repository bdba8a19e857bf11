// Decodes greedily from token ids and saves every logit on the way, for the Python tests to compare.
// Standard input is JSON: {model, device, weights, prompts, new_tokens (for each), together, out}.
#include <iostream>
#include <nlohmann/json.hpp>

#include <treadle/engine/engine.hpp>
#include <treadle/formats/safetensors.hpp>
#include <treadle/models/loader.hpp>

using namespace treadle;

int main() try {
  const auto job = nlohmann::json::parse(std::cin);
  const auto weights = parse_weights("weights", job.at("weights").get<std::string>());
  const auto checkpoint = Checkpoint::open(job.at("model").get<std::string>());
  Engine engine(load_decoder(*checkpoint, weights, job.at("device") == "cuda" ? Device::cuda : Device::cpu));

  std::vector<std::shared_ptr<Sequence>> sequences;
  for (const auto& prompt : job.at("prompts")) {
    sequences.push_back(engine.submit({.prompt = prompt,
                                       .max_tokens = job.at("new_tokens").at(sequences.size()),
                                       .sampling = {.temperature = 0},
                                       .keep_logits_from = 0}));
    while (!job.at("together") && !engine.idle()) engine.step();
  }
  while (!engine.idle()) engine.step();

  std::map<std::string, Tensor> results;
  for (size_t i = 0; i < sequences.size(); ++i) {
    results["tokens." + std::to_string(i)] = Tensor::from_vector(sequences[i]->tokens);
    results["logits." + std::to_string(i)] = sequences[i]->joined_logits();
  }
  save_safetensors(job.at("out").get<std::string>(), results);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
