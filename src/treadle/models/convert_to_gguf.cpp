#include <treadle/formats/gguf/names.hpp>
#include <treadle/models/adapter.hpp>
#include <treadle/models/convert.hpp>
#include <treadle/models/gguf/generation.hpp>
#include <treadle/models/gguf/layout.hpp>
#include <treadle/models/gguf/settings.hpp>
#include <treadle/models/model_folder.hpp>
#include <treadle/text/gguf/embedded.hpp>
#include <treadle/text/hub/folder.hpp>

namespace treadle {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kQuantizationVersion = 2;

void check_destination(const fs::path& source, const fs::path& file, bool force) {
  if (!fs::exists(file)) return;
  TREADLE_CHECK(gguf::is_gguf(file), "{} exists, and is no GGUF file; choose another name", file.string());
  for (const std::string& part : gguf::parts_of(source.string())) {
    TREADLE_CHECK(!fs::exists(part) || !fs::equivalent(part, file),
                  "{} is the model being converted; choose another name", file.string());
  }
  TREADLE_CHECK(force, "{} already exists; choose another name, or pass --force", file.string());
}

GgufSettings settings_of_folder(const fs::path& folder, const ModelSpec& spec, const std::string& name) {
  GgufSettings settings = GgufSettings::of(spec, folder.string());
  settings.metadata.set("general.name", name);
  const Config generation = read_generation_settings(folder);
  store_sampling_settings(generation, settings.metadata);
  text::TokenizerSpec tokenizer = text::read_folder(folder);
  text::embed_tokenizer(tokenizer, spec.vocabulary, generation.token_ids("eos_token_id"), settings.metadata);
  text::embed_template(ChatTemplate::load(folder, Tokenizer(std::move(tokenizer))), settings.metadata);
  return settings;
}

}  // namespace

void convert_to_gguf(const fs::path& source, const fs::path& file, const ConvertOptions& options) {
  check_destination(source, file, options.force);
  const std::optional<Weights>& weights = options.weights;
  if (weights == Weights::fp8)
    fail<OptionError>("fp8 weights are made while loading and cannot be stored; use q8_0");
  const std::unique_ptr<Checkpoint> checkpoint = open_with_adapter(source, options.adapter, weights);
  const ModelSpec& spec = checkpoint->spec();
  const bool from_gguf = gguf::is_gguf(source);
  GgufSettings settings =
      from_gguf ? GgufSettings::read(Gguf(source)) : settings_of_folder(source, spec, file.stem().string());
  if (const auto own = read_adapter_template(options.adapter))
    text::embed_template(ChatTemplate(*own), settings.metadata);
  if (weights || !from_gguf) {
    settings.metadata.set("general.file_type",
                          info_of(weights.value_or(plain_weights(spec.dtype))).gguf_file_type);
    settings.metadata.set("general.quantization_version", kQuantizationVersion);
  }

  const std::vector<TensorSpec> tensors = spec.tensors();
  std::vector<GgufTensor> table;
  for (const TensorSpec& tensor : tensors) {
    // llama.cpp adds a position's row without converting it.
    const bool must_be_f32 = tensor.role == Role::position_embedding;
    table.push_back({gguf_name(tensor), must_be_f32 ? WeightFormat::f32 : checkpoint->format(tensor, weights),
                     tensor.row_shape()});
  }
  if (!settings.rotary_divisors.empty()) {
    table.push_back(
        {std::string(kRotaryDivisors), WeightFormat::f32, {std::ssize(settings.rotary_divisors)}});
  }
  save_gguf(file, settings.metadata, table, [&](size_t index, const RowSink& sink) {
    if (index == tensors.size()) return sink(Tensor::from_vector(settings.rotary_divisors));
    options.on_tensor();
    checkpoint->read(tensors[index], table[index].format, [&](const Tensor& rows) {
      if (is_floating(rows.dtype())) check_finite_weights(tensors[index].name, rows);
      sink(to_gguf_layout(spec, tensors[index], rows));
    });
  });
}

}  // namespace treadle
