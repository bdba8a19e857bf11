// Merging an adapter while a model loads, so that running it costs nothing.
#include <treadle/core/check.hpp>
#include <treadle/models/adapter.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/matmul.hpp>
#include <treadle/ops/quantize.hpp>

namespace treadle {

class AdaptedCheckpoint final : public Checkpoint {
 public:
  AdaptedCheckpoint(std::unique_ptr<Checkpoint> base, const std::filesystem::path& adapter)
      : Checkpoint(base->spec()), base_(std::move(base)), updates_(read_adapter(adapter, spec_)) {}

  std::vector<Stored> stored_tensors() const override { return base_->stored_tensors(); }

  /// Quantised weights already lie on a grid. An update is far smaller than its step, so rounding the sum to
  /// that grid again, or to a coarser one, would give the base model back.
  void check_updates_survive(Weights weights) const {
    for (const TensorSpec& tensor : spec_.tensors()) {
      if (!updates_.contains(tensor.name)) continue;
      const WeightFormat own = base_->format(tensor), wanted = format(tensor, weights);
      const auto size = [&](WeightFormat format) { return info_of(format).bytes_for(tensor.columns()); };
      if (is_quantized(own) && size(wanted) <= size(own)) {
        fail<OptionError>(
            "{} is stored as {}, so {} weights would round the adapter away; ask for finer ones, or start "
            "from the unquantised model",
            tensor.name, own, weights);
      }
    }
  }

 private:
  WeightFormat matrix_format(const TensorSpec& matrix) const override {
    const WeightFormat own = base_->matrix_format(matrix);
    return is_quantized(own) && updates_.contains(matrix.name) ? WeightFormat::bf16 : own;
  }

  Tensor read_rows(const TensorSpec& tensor, int64_t first, int64_t count) const override {
    Tensor rows = base_->read_rows(tensor, first, count);
    const auto found = updates_.find(tensor.name);
    if (found == updates_.end()) return rows;
    const auto& [a, b, scale] = found->second;
    rows = is_floating(rows.dtype()) ? rows.to(DType::f32) : dequantize(rows, base_->matrix_format(tensor));
    return rows + mm(b.narrow(0, first, count) * scale, a);
  }

  void drop_resident_pages() const override { base_->drop_resident_pages(); }

  std::unique_ptr<Checkpoint> base_;
  std::map<std::string, LowRankUpdate> updates_;
};

std::unique_ptr<Checkpoint> open_with_adapter(const std::filesystem::path& path,
                                              const std::optional<std::string>& adapter,
                                              std::optional<Weights> weights) {
  if (!adapter) return Checkpoint::open(path);
  auto adapted = std::make_unique<AdaptedCheckpoint>(Checkpoint::open(path), *adapter);
  if (weights) adapted->check_updates_survive(*weights);
  return adapted;
}

}  // namespace treadle
