#include <treadle/train/base_model.hpp>

#include <zlib.h>

#include <treadle/core/check.hpp>
#include <treadle/core/files.hpp>
#include <treadle/formats/gguf/names.hpp>
#include <treadle/models/adapter.hpp>
#include <treadle/models/model_folder.hpp>

namespace treadle::training {
namespace {

namespace fs = std::filesystem;

bool is_config_file(const fs::path& path) { return fs::is_regular_file(path) && !gguf::is_gguf(path); }

fs::path locate_base(const std::string& name, const TrainOptions& options, bool from_scratch) {
  if (from_scratch)
    return is_config_file(name) ? fs::path(name)
                                : locate_model(name, ModelFiles::config, options.on_download);
  if (is_config_file(name) && name.ends_with(".json"))
    fail<OptionError>("{} holds no weights; name a model's folder, or pass --from-scratch", name);
  if (options.tokenizer) fail<OptionError>("a trained model keeps its tokenizer; another needs from_scratch");
  return locate_supported_model(name, options.on_download);
}

fs::path locate_tokenizer(const std::string& name, const TrainOptions& options) {
  if (!options.tokenizer && is_config_file(name))
    fail<OptionError>("{} has no tokenizer; name a model to take one from with --tokenizer", name);
  return locate_model(options.tokenizer.value_or(name), ModelFiles::tokenizer, options.on_download);
}

/// Of a folder, or of the file itself.
Config config_of(const fs::path& path) {
  return Config::read(fs::is_directory(path) ? path / "config.json" : path);
}

Encoding read_encoding(const fs::path& path, const std::optional<std::string>& own_template, int vocabulary) {
  const Tokenizer tokenizer = Tokenizer::load(path);
  ChatTemplate chat_template = ChatTemplate::load(path, tokenizer);
  if (own_template) {
    chat_template = ChatTemplate(*own_template, chat_template.special_tokens());
    chat_template.check();
  }
  std::vector<Token> stop_tokens;
  if (gguf::is_gguf(path) || fs::exists(path / "generation_config.json") || fs::exists(path / "config.json"))
    stop_tokens = read_generation_settings(path).token_ids("eos_token_id");
  if (tokenizer.eos()) stop_tokens.insert(stop_tokens.begin(), *tokenizer.eos());
  return {tokenizer, std::move(chat_template), std::move(stop_tokens), vocabulary};
}

}  // namespace

BaseModel::BaseModel(const std::string& name, const TrainOptions& options, bool from_scratch,
                     std::optional<std::string> own_template)
    : name_(fs::exists(name) ? fs::canonical(name).string() : name),
      own_template_(std::move(own_template)),
      path_(locate_base(name, options, from_scratch)),
      tokenizer_path_(from_scratch ? locate_tokenizer(name, options) : path_),
      weights_(from_scratch ? nullptr : Checkpoint::open(path_)),
      spec_(weights_               ? weights_->spec()
            : gguf::is_gguf(path_) ? Checkpoint::open(path_)->spec()
                                   : describe_model(config_of(path_))),
      encoding_(read_encoding(tokenizer_path_, own_template_, spec_.vocabulary)) {}

std::string BaseModel::fingerprint() const {
  uLong checksum = 0;
  const auto add = [&](const void* bytes, size_t count) {
    checksum = crc32_z(checksum, static_cast<const Bytef*>(bytes), count);
  };
  if (!gguf::is_gguf(path_)) {
    const std::string config = read_file(fs::is_directory(path_) ? path_ / "config.json" : path_);
    add(config.data(), config.size());
  }
  for (const TensorSpec& tensor : weights_ ? spec_.tensors() : std::vector<TensorSpec>()) {
    weights_->read(tensor, weights_->format(tensor),
                   [&](const Tensor& rows) { add(rows.contiguous().raw_data(), rows.nbytes()); });
  }
  return fmt::format("{} of {} parameters, checksum {:08x}", spec_.family, spec_.parameter_count(), checksum);
}

TrainableModel BaseModel::make_trainable(const TrainSettings& settings, Device device) const {
  TrainableOptions options = {.device = device,
                              .compute = *settings.precision,
                              .checkpoint_activations = *settings.checkpoint_activations,
                              .seed = *settings.seed};
  if (settings.lora) {
    options.lora = {static_cast<int>(*settings.lora), static_cast<float>(*settings.lora_alpha),
                    settings.lora_targets.value_or(std::vector<std::string>()), settings.weights};
  }
  if (weights_) return {*weights_, options};
  const auto deviation = gguf::is_gguf(path_) ? std::nullopt : config_of(path_).positive("initializer_range");
  return {spec_, options, static_cast<float>(deviation.value_or(0.02))};
}

void BaseModel::write_result(const TrainableModel& model, const TrainSettings& settings,
                             const fs::path& folder) const {
  if (settings.lora) {
    std::map<std::string, Tensor> tensors;
    for (const auto& [name, shape] : model.trained_tensors()) tensors[name] = model.weight(name);
    write_adapter(folder, spec_, {name_, *settings.lora, *settings.lora_alpha}, tensors);
  } else {
    // A short run moves most weights by less than a step of bf16, so the base's own dtype could undo it.
    const DType dtype = settings.weights ? stored_dtype(info_of(*settings.weights).usual) : DType::f32;
    write_tokenizer_files(tokenizer_path_, folder);
    write_model_files(
        path_, spec_, dtype, [&](const TensorSpec& tensor) { return model.weight(tensor.name); }, folder);
  }
  if (own_template_) write_chat_template(*own_template_, folder);
}

}  // namespace treadle::training
