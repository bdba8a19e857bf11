#include <treadle/ops/packed_matrix.hpp>

#include <numeric>

#include <treadle/kernels/cpu/panel_layout.hpp>
#include <treadle/kernels/launch.hpp>
#include <treadle/kernels/math/block_panels.hpp>
#include <treadle/ops/arguments.hpp>
#include <treadle/ops/arrange.hpp>
#include <treadle/ops/quantize.hpp>
#include <treadle/tensor/iterator.hpp>

namespace treadle {
namespace {

/// Without `indices`, all the rows of a quantised table.
Tensor gather(const kernels::Matrix& table, Device device, const Tensor& indices, const Tensor& addend,
              DType dtype) {
  const detail::Arguments arguments("gather_rows", device);
  const Shape shape = {indices.defined() ? indices.numel() : table.rows, table.columns};
  const Tensor rows = arguments.dense("indices", indices, {shape[0]}, DType::i32);
  const Tensor dense_addend = arguments.dense("addend", addend, shape);
  const Tensor out = Tensor::empty(shape, device == Device::cpu ? DType::f32 : dtype, device);
  if (out.numel() > 0) {
    kernels::launch(device, kernels::GatherArgs{table, data_or_null<int32_t>(rows), shape[0],
                                                data_or_null<float>(dense_addend), buffer_of(out)});
  }
  return out.to(dtype);
}

}  // namespace

PackedMatrix::PackedMatrix(const std::vector<Part>& parts, int64_t columns, Device device)
    : columns_(columns) {
  for (const auto& [rows, format] : parts) {
    if (parts_.empty() || parts_.back().format_ != format) parts_.emplace_back();
    parts_.back().format_ = format;
    parts_.back().columns_ = columns;
    parts_.back().rows_ += rows;
    rows_ += rows;
  }
  TREADLE_CHECK(!parts_.empty(), "PackedMatrix: it needs at least one part");
  for (PackedMatrix& part : parts_) part.allocate(device);
  if (parts_.size() == 1) *this = PackedMatrix(parts_.front());
}

WeightFormat PackedMatrix::checked_format(DType dtype) {
  TREADLE_CHECK(is_model_dtype(dtype), "PackedMatrix: a weight must be f32, bf16 or f16, not {}", dtype);
  return plain_format(dtype);
}

void PackedMatrix::allocate(Device device) {
  const Shape shape = {rows_, columns_};
  TREADLE_CHECK(shape.element_count() > 0 && std::max(rows_, columns_) <= INT32_MAX,
                "PackedMatrix: each size must be between 1 and 2^31 - 1, but they are {}", shape);
  TREADLE_CHECK(columns_ % info_of(format_).block_weights == 0,
                "PackedMatrix: {} needs a multiple of {} columns, not {}", format_,
                info_of(format_).block_weights, columns_);
  const DType stored = stored_dtype(format_);
  if (format_ == WeightFormat::fp8) {
    TREADLE_CHECK(device == Device::cuda,
                  "fp8 weights need a GPU; on the CPU, q8_0 is as small and more exact");
    row_scales_ = Tensor::empty({rows_}, DType::f32, device);
  }
  if (device == Device::cuda && !has_blocks(format_)) {
    values_ = Tensor::empty(shape, stored, device);
    return;
  }
  const int64_t panel = is_quantized(format_) ? blocks::PanelLayout::of(format_).bytes_for(columns_)
                                              : cpu::PanelLayout(stored, columns_).panel_elements;
  values_ = Tensor::empty({ceil_div(rows_, cpu::kPanelRows), panel}, stored, device);
  if (rows_ % cpu::kPanelRows != 0) values_.select(0, -1).fill_(0);
}

int64_t PackedMatrix::nbytes() const {
  int64_t bytes =
      (values_.defined() ? values_.nbytes() : 0) + (row_scales_.defined() ? row_scales_.nbytes() : 0);
  for (const PackedMatrix& part : parts_) bytes += part.nbytes();
  return bytes;
}

// The GPU's activations need bf16's range. The CPU's are f32, so there f16's precision suits the KV cache
// better.
DType PackedMatrix::dtype() const {
  return !is_quantized(format())    ? stored_dtype(format())
         : device() == Device::cuda ? DType::bf16
                                    : DType::f16;
}

PackedMatrix PackedMatrix::pack(const Tensor& matrix) {
  PackedMatrix packed(matrix.size(0), matrix.size(-1), matrix.dtype(), matrix.device());
  packed.write_rows(matrix, 0);
  return packed;
}

Tensor PackedMatrix::unpack(std::optional<DType> dtype) const {
  if (!parts_.empty()) {
    std::vector<Tensor> pieces;
    pieces.reserve(parts_.size());
    for (const PackedMatrix& part : parts_) pieces.push_back(part.unpack(dtype));
    return cat(pieces);
  }
  if (is_quantized(format_)) return gather(for_kernel(), device(), {}, {}, dtype.value_or(DType::f32));
  std::vector<int32_t> all_rows(rows_);
  std::iota(all_rows.begin(), all_rows.end(), 0);
  return gather(for_kernel(), device(), Tensor::from_vector(all_rows, device()), {},
                dtype.value_or(values_.dtype()));
}

void PackedMatrix::write_rows(const Tensor& source, int64_t first_row, int64_t row_step) {
  for (PackedMatrix& part : parts_) {
    if (first_row < part.rows_ || &part == &parts_.back())
      return part.write_rows(source, first_row, row_step);
    first_row -= part.rows_;
  }
  const bool is_blocks = has_blocks(format_) && source.dtype() == DType::u8;
  TREADLE_CHECK(is_blocks || is_floating(source.dtype()), "write_rows: {} weights cannot come from {}",
                format_, source.dtype());
  TREADLE_CHECK(source.dim() == 2 &&
                    source.size(1) == (is_blocks ? info_of(format_).bytes_for(columns_) : columns_) &&
                    first_row >= 0 && row_step > 0 && first_row + (source.size(0) - 1) * row_step < rows_,
                "write_rows: {} from row {} in steps of {} does not fit [{}, {}]", source.shape(), first_row,
                row_step, rows_, columns_);
  if (source.size(0) == 0) return;
  const auto rows_of = [&](const Tensor& all) {
    return all.slice(0, first_row, rows_, row_step).narrow(0, 0, source.size(0));
  };
  if (format_ == WeightFormat::fp8) {
    const auto [codes, scales] = quantize_to_fp8(source.detach().to(device()));
    rows_of(values_).copy_(codes);
    rows_of(row_scales_).copy_(scales);
    return;
  }
  if (device() == Device::cuda && !is_quantized(format_)) {
    rows_of(values_).copy_(source.detach());
    return;
  }
  const Tensor rows = !is_quantized(format_)
                          ? source.to(Device::cpu).to(values_.dtype())
                          : (is_blocks ? source.contiguous() : quantize(source, format_)).to(device());
  kernels::launch(device(), kernels::PackArgs{for_kernel(),
                                              rows.raw_data(),
                                              rows.size(0),
                                              {rows.strides()[0], rows.strides()[1]},
                                              first_row,
                                              row_step});
}

Tensor gather_rows(const PackedMatrix& table, const Tensor& indices, const Tensor& addend) {
  TREADLE_CHECK(table.parts().empty() && indices.defined(),
                "gather_rows: needs indices, and a table in one format");
  return gather(table.for_kernel(), table.device(), indices, addend, DType::f32);
}

Tensor gather_rows(const Tensor& table, const Tensor& indices) {
  TREADLE_CHECK(table.dim() == 2, "gather_rows: the table must be a matrix, not {}", table.shape());
  detail::Arguments("gather_rows", table.device()).expect_model_dtype("the table", table.dtype());
  TREADLE_CHECK(indices.defined(), "gather_rows: needs indices");
  refuse_gradient("gather_rows", {table});
  const Tensor dense = table.contiguous();
  return gather({buffer_of(dense), dense.size(0), dense.size(1)}, dense.device(), indices, {}, dense.dtype());
}

}  // namespace treadle
