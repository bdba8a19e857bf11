// LoRA adapters in PEFT's format: a folder with adapter_config.json and adapter_model.safetensors.
#pragma once

#include <map>

#include <treadle/models/checkpoint.hpp>

namespace treadle {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

/// What an adapter adds to one matrix: scale × b a.
struct LowRankUpdate {
  Tensor a;  // f32 [rank, inputs]
  Tensor b;  // f32 [outputs, rank]
  double scale = 1;
};

/// The updates by the names of the weights in `spec`. Refuses by name whatever else PEFT would do to the
/// model.
std::map<std::string, LowRankUpdate> read_adapter(const std::filesystem::path& folder, const ModelSpec& spec);

/// The chat template that lies beside an adapter, if there is an adapter and it has one.
std::optional<std::string> read_adapter_template(const std::optional<std::string>& adapter);

struct AdapterSettings {
  std::string base_model;
  int64_t rank = 0;
  double alpha = 0;
};

/// `tensors` are MODULE.lora_A.weight and MODULE.lora_B.weight. `folder` must exist.
void write_adapter(const std::filesystem::path& folder, const ModelSpec& spec,
                   const AdapterSettings& settings, const std::map<std::string, Tensor>& tensors);

/// Checkpoint::open, with the updates of any `adapter` added to the weights as they are read. Adapted
/// matrices that were quantised become bf16. `weights` is what the caller will ask for, and is refused if it
/// would round the updates away.
std::unique_ptr<Checkpoint> open_with_adapter(const std::filesystem::path& path,
                                              const std::optional<std::string>& adapter,
                                              std::optional<Weights> weights);

}  // namespace treadle
