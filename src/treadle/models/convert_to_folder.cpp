#include <treadle/core/check.hpp>
#include <treadle/core/files.hpp>
#include <treadle/models/adapter.hpp>
#include <treadle/models/convert.hpp>
#include <treadle/models/model_folder.hpp>

namespace treadle {
namespace {

namespace fs = std::filesystem;

Tensor read_whole(const Checkpoint& checkpoint, const TensorSpec& tensor, DType dtype) {
  const Tensor whole = Tensor::empty(tensor.shape, dtype);
  const Tensor by_rows = tensor.transposed ? whole.t() : whole;
  int64_t row = 0;
  checkpoint.read(tensor, plain_format(dtype), [&](const Tensor& rows) {
    by_rows.narrow(0, row, rows.size(0)).copy_(rows);
    row += rows.size(0);
  });
  return whole;
}

}  // namespace

void convert_to_folder(const fs::path& source, const fs::path& folder, const ConvertOptions& options) {
  const std::optional<Weights>& weights = options.weights;
  if (weights && is_quantized(info_of(*weights).usual)) {
    fail<OptionError>("a folder holds only f32, bf16 or f16 weights; for {}, {}", *weights,
                      weights == Weights::fp8 ? "pass --weights when loading" : "write a .gguf file");
  }
  const std::unique_ptr<Checkpoint> checkpoint = open_with_adapter(source, options.adapter, weights);
  const DType dtype = weights ? stored_dtype(info_of(*weights).usual) : checkpoint->spec().dtype;
  const auto read = [&](const TensorSpec& tensor) {
    options.on_tensor();
    return read_whole(*checkpoint, tensor, dtype);
  };
  write_folder_atomically(folder, [&](const fs::path& temporary) {
    write_tokenizer_files(source, temporary);
    if (const auto own = read_adapter_template(options.adapter)) write_chat_template(*own, temporary);
    write_model_files(source, checkpoint->spec(), dtype, read, temporary);
  });
}

}  // namespace treadle
