// Between floats and GGUF's blocks. Results are on the CPU.
#pragma once

#include <treadle/core/weight_format.hpp>
#include <treadle/tensor/tensor.hpp>

namespace treadle {

/// From [rows, columns] to u8 [rows, bytes of a row], in q8_0, q4_0, q5_0, q4_k, q5_k or q6_k. A row must be
/// whole blocks, and every weight finite.
Tensor quantize(const Tensor& matrix, WeightFormat format);

/// The other way, to f32, from any format of blocks.
Tensor dequantize(const Tensor& blocks, WeightFormat format);

struct Fp8Rows {
  Tensor codes;   // u8: e4m3, shaped like the matrix
  Tensor scales;  // f32, one for each row
};

/// For a matrix on the GPU. Each row's largest magnitude gets the largest code.
Fp8Rows quantize_to_fp8(const Tensor& matrix);

}  // namespace treadle
