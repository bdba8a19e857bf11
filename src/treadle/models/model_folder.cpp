#include <treadle/models/model_folder.hpp>

#include <map>

#include <treadle/core/check.hpp>
#include <treadle/core/files.hpp>
#include <treadle/formats/gguf/names.hpp>
#include <treadle/formats/json.hpp>
#include <treadle/formats/safetensors.hpp>
#include <treadle/models/gguf/generation.hpp>
#include <treadle/models/gguf/settings.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/reduce.hpp>
#include <treadle/text/gguf/to_folder.hpp>

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kShardBytes = 1'000'000'000;  // each is put together in memory

Json settings_to_carry_over(const fs::path& source) {
  if (gguf::is_gguf(source)) return Json::parse(GgufSettings::read(Gguf(source)).config_json());
  Json config = read_json_object(fs::is_directory(source) ? source / "config.json" : source);
  if (config["model_type"] != "gemma3") return config;

  // Only the text model of a multimodal one has been read.
  Json text = config["text_config"];
  text.update({{"model_type", "gemma3_text"}, {"architectures", {"Gemma3ForCausalLM"}}});
  if (config.contains("eos_token_id")) text["eos_token_id"] = config["eos_token_id"];
  return text;
}

void save_weights(const ModelSpec& spec, DType dtype, const std::function<Tensor(const TensorSpec&)>& read,
                  const fs::path& folder) {
  std::vector<std::vector<TensorSpec>> shards;
  int64_t room = 0;
  for (const TensorSpec& tensor : spec.tensors()) {
    const int64_t bytes = tensor.shape.element_count() * size_of(dtype);
    if (bytes > room) {
      shards.emplace_back();
      room = kShardBytes;
    }
    shards.back().push_back(tensor);
    room -= bytes;
  }
  Json index = {{"metadata", {{"total_size", spec.parameter_count() * size_of(dtype)}}}};
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file = shards.size() == 1
                                 ? "model.safetensors"
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    std::map<std::string, Tensor> tensors;
    for (const TensorSpec& tensor : shards[i]) {
      tensors[tensor.name] = read(tensor).to(dtype);
      check_finite_weights(tensor.name, tensors[tensor.name]);
      index["weight_map"][tensor.name] = file;
    }
    save_safetensors(folder / file, tensors);
  }
  if (shards.size() > 1) write_file(folder / "model.safetensors.index.json", index.dump(2) + "\n");
}

}  // namespace

void write_tokenizer_files(const fs::path& source, const fs::path& folder) {
  if (gguf::is_gguf(source)) {
    const Gguf file(source);
    text::save_embedded_tokenizer(file.metadata(), folder);
    return write_file(folder / "generation_config.json", generation_settings_in(file.metadata()));
  }
  for (const char* name : kFilesBesideWeights) {
    if (fs::is_directory(source / name)) {
      fs::copy(source / name, folder / name, fs::copy_options::recursive);
    } else if (fs::exists(source / name)) {
      write_file(folder / name, read_file(source / name));
    }
  }
}

void write_chat_template(const std::string& source, const fs::path& folder) {
  fs::remove_all(folder / "additional_chat_templates");
  write_file(folder / "chat_template.jinja", source);
}

void check_finite_weights(const std::string& name, const Tensor& values) {
  TREADLE_CHECK(all(isfinite(values)).item().integer() != 0, "{} has values that are not finite as {}{}",
                name, values.dtype(),
                values.dtype() == DType::f16 ? "; if they are only too large, use bf16 or f32" : "");
}

void write_model_files(const fs::path& source, const ModelSpec& spec, DType dtype,
                       const std::function<Tensor(const TensorSpec&)>& read, const fs::path& folder) {
  Json config = settings_to_carry_over(source);
  config["dtype"] = dtype == DType::bf16 ? "bfloat16" : dtype == DType::f16 ? "float16" : "float32";
  if (config.contains("torch_dtype")) config["torch_dtype"] = config["dtype"];
  config["tie_word_embeddings"] = spec.tied;
  write_file(folder / "config.json", config.dump(2) + "\n");
  save_weights(spec, dtype, read, folder);
}

}  // namespace treadle
