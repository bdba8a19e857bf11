#pragma once

#include <optional>
#include <vector>

#include <treadle/kernels/args.hpp>
#include <treadle/tensor/tensor.hpp>

namespace treadle {

/// A [rows, columns] weight, stored the way its device multiplies by it fastest. Copies share the storage.
class PackedMatrix {
 public:
  /// A run of rows in one format.
  struct Part {
    int64_t rows;
    WeightFormat format;
  };

  PackedMatrix() = default;

  /// Room for a matrix, to be filled by write_rows. Filling it in pieces means that a whole unpacked copy
  /// need never exist. Neighbouring parts of one format become one.
  PackedMatrix(const std::vector<Part>& parts, int64_t columns, Device device);
  PackedMatrix(int64_t rows, int64_t columns, DType dtype, Device device)
      : PackedMatrix({{rows, checked_format(dtype)}}, columns, device) {}

  static PackedMatrix pack(const Tensor& matrix);

  /// Quantised weights come as f32, unless `dtype` says otherwise.
  Tensor unpack(std::optional<DType> dtype = {}) const;

  /// Stores the rows of `source` at first_row, first_row + row_step, and so on, all within one part. The
  /// source is floats in any layout, which are rounded to the part's format, or bytes: GGUF's blocks of that
  /// format.
  void write_rows(const Tensor& source, int64_t first_row, int64_t row_step = 1);

  bool defined() const { return values_.defined() || !parts_.empty(); }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  Device device() const { return first().values_.device(); }
  int64_t nbytes() const;

  /// A matrix for each format, or none if there is just one.
  const std::vector<PackedMatrix>& parts() const { return parts_; }
  WeightFormat format() const { return first().format_; }

  /// Of the weights or, if they are quantised, of the 16-bit floats that go best with them on this device.
  DType dtype() const;

  /// What the matmul wants its other operand in. Tensor cores need two of a kind; the CPU widens weights.
  DType input_dtype() const { return device() == Device::cuda ? dtype() : DType::f32; }

  /// For a matrix without parts.
  kernels::Matrix for_kernel() const {
    return {{values_.raw_data(), values_.dtype()},
            rows_,
            columns_,
            device() == Device::cpu,
            format_,
            row_scales_.defined() ? row_scales_.data<float>() : nullptr};
  }

 private:
  static WeightFormat checked_format(DType dtype);
  const PackedMatrix& first() const { return parts_.empty() ? *this : parts_.front(); }
  void allocate(Device device);

  Tensor values_;
  Tensor row_scales_;  // for FP8
  std::vector<PackedMatrix> parts_;
  WeightFormat format_ = WeightFormat::f32;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
};

/// The rows of `table` that the i32 `indices` name, as f32, plus `addend` if given.
Tensor gather_rows(const PackedMatrix& table, const Tensor& indices, const Tensor& addend = {});

/// The same for a dense matrix, keeping its dtype.
Tensor gather_rows(const Tensor& table, const Tensor& indices);

}  // namespace treadle
