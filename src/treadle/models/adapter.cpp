#include <treadle/models/adapter.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include <treadle/core/check.hpp>
#include <treadle/core/files.hpp>
#include <treadle/formats/json.hpp>
#include <treadle/formats/safetensors.hpp>

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPeftPrefix = "base_model.model.";

/// Settings that are read here, that the tensors' names and shapes already tell, or that only training uses.
/// PEFT keeps gaining variants, so any other one must be switched off.
constexpr std::string_view kKnownAdapterSettings[] = {"peft_type",
                                                      "r",
                                                      "lora_alpha",
                                                      "use_rslora",
                                                      "init_lora_weights",
                                                      "bias",
                                                      "target_modules",
                                                      "exclude_modules",
                                                      "rank_pattern",
                                                      "layers_pattern",
                                                      "layers_to_transform",
                                                      "fan_in_fan_out",
                                                      "lora_dropout",
                                                      "inference_mode",
                                                      "task_type",
                                                      "auto_mapping",
                                                      "revision",
                                                      "peft_version",
                                                      "megatron_core",
                                                      "runtime_config",
                                                      "eva_config",
                                                      "qalora_group_size",
                                                      "base_model_name_or_path"};

/// The others, such as PiSSA, change the base model's weights as well.
constexpr std::string_view kPlainInitialisations[] = {"gaussian", "eva", "orthogonal"};

void refuse_other_features(const Json& settings, const Config& config) {
  const auto refuse = [&](const std::string& key) {
    config.refuse(fmt::format("{} = {:.60} is not supported; merge this adapter with PEFT instead", key,
                              settings.value(key, Json()).dump()));
  };
  if (config.text("peft_type") != "LORA") refuse("peft_type");
  if (config.text("task_type").value_or("CAUSAL_LM") != "CAUSAL_LM") refuse("task_type");
  if (config.text("bias").value_or("none") != "none") refuse("bias");
  if (const Json start = settings.value("init_lora_weights", Json());
      start.is_string() && std::ranges::count(kPlainInitialisations, start.get<std::string>()) == 0) {
    refuse("init_lora_weights");
  }
  for (const auto& [key, value] : settings.items()) {
    if (!value.empty() && value != false && std::ranges::count(kKnownAdapterSettings, key) == 0) refuse(key);
  }
}

/// The part of a tensor's name before ".weight", or before ".lora_A.weight".
std::string module_of(const std::string& name) {
  return name.substr(0, std::min(name.rfind(".lora_"), name.rfind('.')));
}

}  // namespace

std::map<std::string, LowRankUpdate> read_adapter(const fs::path& folder, const ModelSpec& spec) {
  for (const char* file : {kAdapterConfigFile, kAdapterWeightsFile}) {
    TREADLE_CHECK(fs::exists(folder / file), "{} is not a folder with {}, as PEFT and `treadle train` write",
                  folder.string(), file);
  }
  const Config config = Config::read(folder / kAdapterConfigFile);
  refuse_other_features(read_json_object(folder / kAdapterConfigFile), config);
  const double alpha = config.required(&Config::number, "lora_alpha");
  const bool is_rank_stabilised = config.flag("use_rslora").value_or(false);

  const Safetensors file(folder / kAdapterWeightsFile);
  Safetensors::Entries unread = file.entries();
  const auto take = [&](const std::string& name) {
    unread.erase(name);
    return file.read(name).to(DType::f32);
  };
  std::map<std::string, LowRankUpdate> updates;
  for (const TensorSpec& weight : spec.tensors()) {
    if (!weight.is_matrix() || (!weight.layer && weight.role != Role::head)) continue;
    for (const std::string& module : spec.spellings(module_of(weight.name))) {
      const std::string prefix = kPeftPrefix + module;
      if (!unread.contains(prefix + ".lora_A.weight")) continue;
      const Tensor a = take(prefix + ".lora_A.weight"), b = take(prefix + ".lora_B.weight");
      const int64_t rank = a.dim() == 2 ? a.size(0) : 0;
      TREADLE_CHECK(rank > 0 && a.size(1) == weight.columns() && b.shape() == Shape({weight.rows(), rank}),
                    "{} is for another model: it has A {} and B {} for {}, which is {}", folder.string(),
                    a.shape(), b.shape(), module, weight.row_shape());
      const auto divisor = static_cast<double>(rank);
      updates[weight.name] = {a, b, alpha / (is_rank_stabilised ? std::sqrt(divisor) : divisor)};
    }
  }
  TREADLE_CHECK(
      unread.empty(),
      "{} holds {:?}, which is not the LoRA of a projection of this model; it is for another model, "
      "or adapts an embedding, which is not supported",
      file.path().string(), unread.begin()->first);
  TREADLE_CHECK(!updates.empty(), "{} holds no tensors", file.path().string());
  return updates;
}

std::optional<std::string> read_adapter_template(const std::optional<std::string>& adapter) {
  if (!adapter) return std::nullopt;
  const fs::path file = fs::path(*adapter) / "chat_template.jinja";
  return fs::exists(file) ? std::optional(read_file(file)) : std::nullopt;
}

void write_adapter(const fs::path& folder, const ModelSpec& spec, const AdapterSettings& settings,
                   const std::map<std::string, Tensor>& tensors) {
  std::map<std::string, Tensor> renamed;
  std::set<std::string> targets;  // as they are called within a block, such as "mlp.c_proj"
  for (const auto& [name, tensor] : tensors) {
    renamed[kPeftPrefix + name] = tensor;
    targets.insert(module_of(name).substr(name.find('.', spec.block_prefix.size()) + 1));
  }
  save_safetensors(folder / kAdapterWeightsFile, renamed);
  const Json config = {{"peft_type", "LORA"},
                       {"task_type", "CAUSAL_LM"},
                       {"base_model_name_or_path", settings.base_model},
                       {"r", settings.rank},
                       {"lora_alpha", settings.alpha},
                       {"lora_dropout", 0.0},
                       {"bias", "none"},
                       {"target_modules", targets},
                       {"fan_in_fan_out", spec.blocks.front().down.transposed},
                       {"inference_mode", true}};
  write_file(folder / kAdapterConfigFile, config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace treadle
