#include <treadle/kernels/math/gguf_blocks.hpp>
#include <treadle/ops/linear.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/ops/quantize.hpp>

#include "support/backends.hpp"

namespace treadle {
namespace {

class QuantizedLinear : public test::BackendTest {
 protected:
  /// Any bytes, but that those blocks are drawn again whose weights are huge or NaN.
  static Tensor random_blocks(int64_t rows, int64_t columns, WeightFormat format) {
    const WeightFormatInfo& info = info_of(format);
    const int64_t count = rows * columns / info.block_weights;
    manual_seed(count);
    const Tensor drawn = randint(0, 256, {16 * count + 64, info.block_bytes}).to(DType::u8);
    const Tensor tame = lt(amax(abs(dequantize(drawn, format)), {1}), 100);
    return index(drawn, {tame}).narrow(0, 0, count).view({rows, -1});
  }

  static PackedMatrix packed(const Tensor& blocks, int64_t columns, WeightFormat format) {
    PackedMatrix matrix({{blocks.size(0), format}}, columns, device());
    matrix.write_rows(blocks.slice(0, 0, blocks.size(0), 2), 0, 2);
    matrix.write_rows(blocks.slice(0, 1, blocks.size(0), 2), 1, 2);
    return matrix;
  }

  /// Values that neither int8 nor bf16 rounds.
  static Tensor exact_inputs(int64_t rows, int64_t columns) {
    const Tensor levels = randint(-127, 128, {rows, columns / 32, 32}).to(DType::f32);
    levels.select(2, 5).fill_(-127);
    return (levels * pow(2, randint(-9, -5, {rows, columns / 32, 1}).to(DType::f32))).view({rows, columns});
  }

  static std::vector<test::Expected> within(const Tensor& values, const Tensor& tolerances) {
    std::vector<test::Expected> expected;
    std::ranges::transform(values.to_vector<double>(), tolerances.to_vector<double>(),
                           std::back_inserter(expected),
                           [](double value, double tolerance) { return test::Expected{value, tolerance}; });
    return expected;
  }
};
INSTANTIATE_ON(all_backends, QuantizedLinear);

TEST_P(QuantizedLinear, EveryFormatMultipliesAndLooksUpAsItsFloatsDo) {
  for (const WeightFormatInfo& info : kWeightFormats) {
    if (!has_blocks(info.format)) continue;
    for (const int64_t columns : {info.block_weights, 2304 + info.block_weights}) {
      SCOPED_TRACE(fmt::format("{} with {} columns", info.name, columns));
      const int64_t outputs = columns < 1000 ? 99 : 25;
      const Tensor blocks = random_blocks(outputs, columns, info.format);
      const PackedMatrix matrix = packed(blocks, columns, info.format);
      const Tensor floats = dequantize(blocks, info.format);
      EXPECT_TRUE(test::same_bits(matrix.unpack(), floats));
      EXPECT_TRUE(test::same_bits(gather_rows(matrix, Tensor::from_vector<int32_t>({23}, device())),
                                  floats.narrow(0, 23, 1)));

      const Tensor weights = floats.to(DType::f64).transpose(0, 1);
      for (const int64_t rows : {1, 2, 7, 11, 32, 103}) {
        const Tensor x = exact_inputs(rows, columns).to(DType::f64);
        const double weight_error = device() == Device::cuda ? test::rounding_error(DType::bf16) : 0;
        const Tensor tolerance =
            2e-6 * matmul(abs(x), abs(weights)) + 4 * weight_error * sqrt(matmul(square(x), square(weights)));
        test::poison_free_memory(device());
        EXPECT_TRUE(test::matches(linear(x.to(device()), matrix), within(matmul(x, weights), tolerance)));
      }
    }
  }
}

TEST_P(QuantizedLinear, FusesAsPlainWeightsDoInOneFormatOrSeveral) {
  using enum WeightFormat;
  const Tensor weights = random({64, 512}, DType::f32, 0, 0.05F);
  const Norm norm = {.weight = random({512}), .centered = false};
  for (const WeightFormat second : {q4_k, q6_k, bf16}) {
    PackedMatrix matrix({{32, q4_k}, {32, second}}, 512, device());
    matrix.write_rows(weights.narrow(0, 0, 32), 0);
    matrix.write_rows(weights.narrow(0, 32, 32), 32);
    for (const int64_t rows : {1, 5, 40}) {
      const Tensor x = random({rows, 512});
      const Tensor bias = random({64});
      const Tensor residual = random({rows, 32});
      const Tensor sums = linear(rms_norm(x, {512}, norm.weight, 1e-5), matrix.unpack(DType::f32), bias);
      const Tensor pairs =
          matrix.parts().empty() ? sums.view({rows, 32, 2}) : sums.view({rows, 2, 32}).transpose(1, 2);
      const Tensor gated = silu(pairs.select(2, 0)) * pairs.select(2, 1) + residual;
      const Tensor rounding = Tensor::full(sums.shape(), 0.05);  // five deviations of what int8 inputs cost
      EXPECT_TRUE(test::matches(linear(x, matrix, bias, {&norm}), within(sums, rounding)));
      EXPECT_TRUE(test::matches(linear(x, matrix, bias, {&norm, Activation::silu, true, residual}),
                                within(gated, 0.05 * (sum(abs(pairs), {2}) + 0.1))));
    }
  }
}

// The CPU adds runs of products in 16 bits, which the largest codes and inputs fill.
TEST_P(QuantizedLinear, TheLargestLevelsDoNotOverflow) {
  for (const WeightFormatInfo& info : kWeightFormats) {
    if (!has_blocks(info.format)) continue;
    Tensor blocks = Tensor::full({16, 2 * 256 / info.block_weights, info.block_bytes}, 0xFF, DType::u8);
    blocks::visit_format(info.format, [&]<class F>(F) {
      for (const int byte : {F::kScaleByte, F::kOffsetByte}) {
        if (byte >= 0) blocks.select(2, byte + 1).fill_(0x1B);  // a small f16, where all ones is NaN
      }
    });
    blocks = blocks.view({16, -1});
    const Tensor weights = dequantize(blocks, info.format).to(DType::f64).transpose(0, 1);
    for (const int64_t rows : {1, 4, 40}) {
      const Tensor x = Tensor::full({rows, 512}, rows == 4 ? -127 : 127, DType::f64);
      EXPECT_TRUE(test::matches(linear(x.to(device()), packed(blocks, 512, info.format)),
                                within(matmul(x, weights), 0.01 * matmul(abs(x), abs(weights)))))
          << info.name;
    }
  }
}

// Several rounds for each block, rings that wrap, inputs too long to stage, and every tile of Hopper's.
TEST_P(QuantizedLinear, LargeProductsOnTheGpu) {
  if (device() == Device::cpu) GTEST_SKIP() << "the CPU has no kernel of its own for them";
  for (const WeightFormat format : {WeightFormat::q4_0, WeightFormat::q6_k}) {
    for (const auto [rows, columns, outputs] :
         std::initializer_list<std::array<int64_t, 3>>{{1, 256, 40002},
                                                       {1, 20480, 2200},
                                                       {3, 2304, 9000},
                                                       {8, 20480, 40},
                                                       {250, 512, 8500},
                                                       {520, 256, 5000}}) {
      SCOPED_TRACE(fmt::format("{} rows of {} [{}, {}]", rows, format, outputs, columns));
      const Tensor some = random_blocks(67, columns, format);
      const Tensor which = randint(0, 67, {outputs});
      const Tensor weights = dequantize(some, format).to(DType::f64).transpose(0, 1);
      const Tensor x = exact_inputs(rows, columns).to(DType::f64);
      const Tensor tolerance =
          2e-6 * matmul(abs(x), abs(weights)) +
          4 * test::rounding_error(DType::bf16) * sqrt(matmul(square(x), square(weights)));
      const Tensor product = linear(x.to(device()), packed(index_select(some, 0, which), columns, format));
      EXPECT_TRUE(test::matches(
          product, within(index_select(matmul(x, weights), 1, which), index_select(tolerance, 1, which))));
    }
  }
}

TEST_P(QuantizedLinear, Fp8WeightsHaveAScaleForEachRow) {
  if (device() == Device::cpu) {
    EXPECT_ERROR(PackedMatrix({{4, WeightFormat::fp8}}, 32, device()), "fp8 weights need a GPU");
    return;
  }
  // Every finite code's value, which each row's scale then keeps.
  const auto exact_rows = [&](int64_t rows, int64_t columns) {
    const Tensor exponents = randint(0, 16, {rows, columns}).to(DType::f64);
    const Tensor fractions =
        randint(0, 8, {rows, columns}).to(DType::f64) + 8 * gt(exponents, 0).to(DType::f64);
    const Tensor magnitudes =
        minimum(fractions * pow(2, exponents + eq(exponents, 0).to(DType::f64) - 10), Tensor::full({1}, 448));
    magnitudes.select(1, 3).fill_(448);
    return magnitudes * sign(randn({rows, columns})) * pow(2, randint(-12, -6, {rows, 1}).to(DType::f64));
  };
  for (const int64_t columns : {40, 48, 2576}) {
    const Tensor weights = exact_rows(70, columns);
    PackedMatrix matrix({{70, WeightFormat::fp8}}, columns, device());
    for (const int64_t first : {0, 1}) matrix.write_rows(weights.slice(0, first, 70, 2), first, 2);
    EXPECT_TRUE(test::same_bits(matrix.unpack(), weights.to(DType::f32)));
    for (const int64_t rows : {1, 6, 13, 90}) {
      const Tensor x = exact_rows(rows, columns);
      const double summing = rows > 16 ? 4.5 * 0x1p-13 : 2e-6;  // FP8's tensor cores keep about 14 bits
      EXPECT_TRUE(test::matches(linear(x.to(device()), matrix),
                                within(matmul(x, weights.transpose(0, 1)),
                                       summing * matmul(abs(x), abs(weights).transpose(0, 1)))));
    }
  }
}

TEST_P(QuantizedLinear, AnInputThatIsNotFiniteSpoilsItsRowAlone) {
  const PackedMatrix matrix = packed(quantize(random({18, 64}), WeightFormat::q4_0), 64, WeightFormat::q4_0);
  const Tensor x = random({3, 64});
  x.select(0, 0).select(0, 40).fill_(NAN);
  x.select(0, 1).select(0, 7).fill_(INFINITY);
  EXPECT_EQ(sum(isfinite(linear(x, matrix)), {1}).to_vector<int64_t>(), (std::vector<int64_t>{0, 0, 18}));
}

TEST_P(QuantizedLinear, ARowGetsTheSameBitsInAnyBatchOnTheCpu) {
  if (device() == Device::cuda) GTEST_SKIP() << "only the CPU promises it";
  for (const WeightFormat format : {WeightFormat::q8_0, WeightFormat::q4_k, WeightFormat::q6_k}) {
    const PackedMatrix matrix = packed(quantize(random({304, 2560}), format), 2560, format);
    const Tensor x = random({111, 2560});
    const Tensor together = linear(x, matrix);
    for (const int64_t rows : {1, 2, 3, 7, 15, 19})
      EXPECT_TRUE(test::same_bits(linear(x.narrow(0, 50, rows), matrix), together.narrow(0, 50, rows)));
  }
}

}  // namespace
}  // namespace treadle
