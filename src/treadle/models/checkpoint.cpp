#include <treadle/models/checkpoint.hpp>

#include <algorithm>
#include <numeric>

#include <treadle/core/check.hpp>
#include <treadle/formats/gguf/names.hpp>
#include <treadle/models/adapter.hpp>
#include <treadle/models/folder_checkpoint.hpp>
#include <treadle/models/gguf/checkpoint.hpp>
#include <treadle/models/gguf/generation.hpp>
#include <treadle/ops/quantize.hpp>

namespace treadle {
namespace {

constexpr int64_t kSliceWeights = 1 << 20;  // stays in cache between being read and being packed
constexpr int64_t kMaxResidentBytes = 8 << 20;

}  // namespace

std::unique_ptr<Checkpoint> Checkpoint::open(const std::filesystem::path& path) {
  if (gguf::is_gguf(path)) return std::make_unique<GgufCheckpoint>(Gguf(path));
  return std::make_unique<FolderCheckpoint>(path);
}

WeightFormat Checkpoint::format(const TensorSpec& tensor, std::optional<Weights> weights) const {
  if (weights) return choose_format(*weights, spec_, tensor);
  return tensor.is_matrix() ? matrix_format(tensor) : WeightFormat::f32;
}

void Checkpoint::read(const TensorSpec& tensor, WeightFormat format, const RowSink& sink) const {
  const int64_t rows = tensor.rows();
  const int64_t step = slice_rows(spec_, tensor);
  for (int64_t first = 0; first < rows; first += step) {
    Tensor slice = read_rows(tensor, first, std::min(step, rows - first));
    resident_bytes_ += slice.nbytes();
    if (!is_floating(slice.dtype()) && format != matrix_format(tensor)) {
      slice = dequantize(slice, matrix_format(tensor));
    }
    try {
      if (is_floating(slice.dtype()) && format != WeightFormat::fp8) {  // which the GPU rounds
        slice = is_quantized(format) ? quantize(slice, format) : slice.to(stored_dtype(format));
      }
    } catch (const Error& error) {
      fail("{} cannot be stored as {}: {}", tensor.name, format, error.what());
    }
    sink(slice);
    if (resident_bytes_ > kMaxResidentBytes) {
      drop_resident_pages();
      resident_bytes_ = 0;
    }
  }
}

int64_t slice_rows(const ModelSpec& spec, const TensorSpec& tensor) {
  if (tensor.transposed || !tensor.is_matrix()) return tensor.rows();
  return round_up(ceil_div(kSliceWeights, tensor.columns()), std::lcm(64, spec.head_size));
}

std::filesystem::path locate_supported_model(const std::string& model, const ProgressCallback& on_download) {
  std::filesystem::path path = locate_model(model, ModelFiles::config, on_download);
  if (gguf::is_gguf(path)) return path;
  TREADLE_CHECK(exists(path / "config.json") || !exists(path / kAdapterConfigFile),
                "{} holds an adapter, not a model; name its base model, and pass this folder as --adapter",
                model);
  describe_model(Config::read(path / "config.json"));
  return locate_model(model, ModelFiles::all, on_download);
}

Config read_generation_settings(const std::filesystem::path& path) {
  if (gguf::is_gguf(path)) return Config::parse(generation_settings_in(Gguf(path).metadata()), path.string());
  const auto own_file = path / "generation_config.json";
  return Config::read(std::filesystem::exists(own_file) ? own_file : path / "config.json");
}

}  // namespace treadle
