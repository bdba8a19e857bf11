#include <treadle/ops/quantize.hpp>

#include <treadle/core/check.hpp>
#include <treadle/kernels/cpu/kernels.hpp>
#include <treadle/kernels/cuda_backend/rows.hpp>
#include <treadle/ops/packed_matrix.hpp>
#include <treadle/tensor/compute.hpp>
#include <treadle/tensor/iterator.hpp>

namespace treadle {

Tensor quantize(const Tensor& matrix, WeightFormat format) {
  const WeightFormatInfo& info = info_of(format);
  TREADLE_CHECK(has_blocks(format), "quantize: {} has no blocks", format);
  TREADLE_CHECK(is_floating(matrix.dtype()) && matrix.dim() == 2 && matrix.size(1) % info.block_weights == 0,
                "quantize: {} needs a floating-point matrix with a multiple of {} columns, not {} {}", format,
                info.block_weights, matrix.dtype(), matrix.shape());
  const Tensor weights = dense_as(matrix.detach().to(Device::cpu), DType::f32);
  Tensor blocks = Tensor::empty({matrix.size(0), info.bytes_for(matrix.size(1))}, DType::u8);
  cpu::run(kernels::QuantizeArgs{weights.data<float>(), weights.numel(), format, blocks.data<uint8_t>()});
  return blocks;
}

Tensor dequantize(const Tensor& blocks, WeightFormat format) {
  const WeightFormatInfo& info = info_of(format);
  TREADLE_CHECK(has_blocks(format) && blocks.dtype() == DType::u8 && blocks.dim() == 2 &&
                    blocks.size(1) % info.block_bytes == 0,
                "dequantize: {} {} is not rows of {} blocks", blocks.dtype(), blocks.shape(), format);
  PackedMatrix packed({{blocks.size(0), format}}, blocks.size(1) / info.block_bytes * info.block_weights,
                      Device::cpu);
  packed.write_rows(blocks, 0);
  return packed.unpack();
}

Fp8Rows quantize_to_fp8(const Tensor& matrix) {
  TREADLE_CHECK(matrix.dim() == 2 && matrix.device() == Device::cuda,
                "quantize_to_fp8: needs a matrix on the GPU");
  const Tensor values = dense_as(matrix, is_model_dtype(matrix.dtype()) ? matrix.dtype() : DType::f32);
  Fp8Rows rows = {Tensor::empty(values.shape(), DType::u8, Device::cuda),
                  Tensor::empty({values.size(0)}, DType::f32, Device::cuda)};
  cuda::run_quantize({buffer_of(values), rows.codes.raw_data(), rows.scales.data<float>(), values.size(0),
                      values.size(1), kernels::CodeFormat::e4m3, true});
  return rows;
}

}  // namespace treadle
