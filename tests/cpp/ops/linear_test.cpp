#include <treadle/ops/linear.hpp>

#include <treadle/ops/elementwise.hpp>

#include "ops/reference.hpp"
#include "support/backends.hpp"

namespace treadle {
namespace {

using test::Expected;
using test::rounding_error;

struct Problem {
  int64_t rows;
  int64_t inputs;
  int64_t outputs;
};

// Ragged against every tile, and between them reaching each kernel of both back ends.
constexpr Problem kProblems[] = {{1, 1, 2},      {1, 768, 100},   {1, 8200, 34},  {1, 64, 40002},
                                 {1, 17000, 18}, {4, 1024, 2200}, {2, 2056, 50},  {3, 33, 18},
                                 {5, 1032, 70},  {8, 72, 130},    {13, 520, 66},  {32, 2112, 22},
                                 {33, 136, 98},  {97, 515, 130},  {200, 584, 70}, {260, 72, 4300}};

class Linear : public test::BackendTest {
 protected:
  /// The tolerance of each output follows from the magnitudes in its own sum.
  static void check(const Tensor& x, const Tensor& weight, const Tensor& bias, const Fusions& fusions) {
    const PackedMatrix packed = PackedMatrix::pack(weight);
    test::poison_free_memory(device());
    const Tensor result = linear(x, packed, bias, fusions);

    const int64_t inputs = x.size(1);
    const bool rounds_on_cpu = device() == Device::cpu && cpu::takes_bf16_inputs(packed.for_kernel());
    const DType input_dtype = rounds_on_cpu ? DType::bf16 : packed.input_dtype();
    const auto xs =
        fusions.norm != nullptr ? test::normalized(x, *fusions.norm) : x.to(input_dtype).to_vector<double>();
    const auto weights = weight.to_vector<double>();
    const auto biases = bias.defined() ? bias.to_vector<double>() : std::vector<double>(weight.size(0));
    const auto residuals = fusions.residual.defined() ? fusions.residual.to_vector<double>()
                                                      : std::vector<double>(result.numel());
    const double input_error = fusions.norm != nullptr ? rounding_error(input_dtype) + 2e-6 : 0;
    const auto sum_at = [&](int64_t row, int64_t output) {
      double sum = biases[output];
      double magnitude = std::abs(sum);
      double squares = 0;
      for (int64_t i = 0; i < inputs; ++i) {
        const double product = xs[row * inputs + i] * weights[output * inputs + i];
        sum += product;
        magnitude += std::abs(product);
        squares += product * product;
      }
      return Expected{sum, 6e-7 * magnitude + 4 * input_error * std::sqrt(squares) + 1e-6};
    };

    const double smallest_normal = result.dtype() == DType::f16 ? 0x1p-14 : 0;
    std::vector<Expected> expected;
    for (int64_t i = 0; i < result.numel(); ++i) {
      const int64_t row = i / result.size(1);
      const int64_t column = i % result.size(1);
      const Expected sum = sum_at(row, fusions.gated ? 2 * column : column);
      const Expected value = fusions.gated ? sum_at(row, 2 * column + 1) : Expected{1, 0};
      const double active = test::activate(fusions.activation, sum.value);
      const double y = active * value.value + residuals[i];
      // No activation's slope exceeds 1.2.
      expected.push_back({y, 1.2 * sum.tolerance * (std::abs(value.value) + value.tolerance) +
                                 std::abs(active) * value.tolerance +
                                 std::max(std::abs(y), smallest_normal) * rounding_error(result.dtype())});
    }
    EXPECT_TRUE(test::matches(result, expected))
        << fmt::format("{} weight {}", weight.dtype(), weight.shape());
  }

  Tensor random_weight(const Problem& problem, DType dtype) {
    return random({problem.outputs, problem.inputs}, dtype, 0,
                  1 / std::sqrt(static_cast<float>(problem.inputs)));
  }
};
INSTANTIATE_ON(all_backends, Linear);

TEST_P(Linear, PlainProductWithAnOddWidth) {
  for (const DType dtype : test::kModelDTypes) {
    for (Problem problem : kProblems) {
      --problem.outputs;
      check(random({problem.rows, problem.inputs}), random_weight(problem, dtype), {}, {});
    }
  }
}

TEST_P(Linear, LayerNormBiasActivationAndResidual) {
  for (const DType dtype : test::kModelDTypes) {
    for (const Problem& problem : kProblems) {
      const Norm norm = {random({problem.inputs}), random({problem.inputs})};
      check(random({problem.rows, problem.inputs}, DType::f32, 1, 3), random_weight(problem, dtype),
            random({problem.outputs}),
            {.norm = &norm,
             .activation = Activation::gelu_tanh,
             .residual = random({problem.rows, problem.outputs})});
    }
  }
}

TEST_P(Linear, RmsNormAndGate) {
  for (const DType dtype : test::kModelDTypes) {
    for (const Problem& problem : kProblems) {
      const Norm norm = {.weight = random({problem.inputs}), .centered = false};
      check(random({problem.rows, problem.inputs}, DType::f32, 1, 3), random_weight(problem, dtype),
            random({problem.outputs}),
            {.norm = &norm, .activation = Activation::silu, .gated = true, .intermediate = true});
    }
  }
}

// Every width of Hopper's tiles, several for each block, and an odd count of rows of them.
TEST_P(Linear, LargeProductsOnTheGpu) {
  if (device() == Device::cpu) GTEST_SKIP() << "the CPU has no kernel of its own for them";
  for (const Problem& problem :
       {Problem{2100, 72, 3336}, {500, 136, 4040}, {400, 8, 5800}, {300, 456, 200}}) {
    const Tensor x = random({problem.rows, problem.inputs});
    const Tensor bias = random({problem.outputs});
    const Tensor weight = random_weight(problem, problem.rows % 200 == 0 ? DType::f16 : DType::bf16);
    check(x, weight, bias, {.residual = random({problem.rows, problem.outputs})});
    check(x, weight, {}, {.intermediate = true});
    check(x, weight, bias, {.activation = Activation::gelu_tanh, .intermediate = true});
    check(x, weight, {}, {.activation = Activation::silu, .gated = true, .intermediate = true});
    check(x, weight, bias, {.gated = true, .residual = random({problem.rows, problem.outputs / 2})});
  }
}

TEST_P(Linear, TakesStridedAndMisalignedInputs) {
  const Tensor weight = random({20, 64}, DType::bf16);
  check(random({64, 3}).transpose(0, 1), weight, {}, {});
  check(random({65}, DType::bf16).slice(0, 1, 65).view({1, 64}), weight, {}, {});
  EXPECT_EQ(linear(random({0, 64}), PackedMatrix::pack(weight)).shape(), (Shape{0, 20}));
}

TEST_P(Linear, EqualsItsComposedDefinition) {
  const Tensor x = random({7, 96});
  const PackedMatrix weight = PackedMatrix::pack(random({80, 96}, DType::f32, 0, 0.1F));
  const Tensor bias = random({80});
  const Tensor residual = random({7, 40});
  const Norm norm = {random({96}), random({96})};
  const Tensor y = linear(test::normalize(x, norm), weight, bias);
  std::vector<Expected> composed;
  for (const double value :
       (gelu(y.slice(1, 0, 80, 2)) * y.slice(1, 1, 80, 2) + residual).to_vector<double>()) {
    composed.push_back({value, device() == Device::cpu ? 0 : 1e-5});
  }
  EXPECT_TRUE(test::matches(linear(x, weight, bias, {&norm, Activation::gelu, true, residual}), composed));
}

TEST_P(Linear, ErrorsNameTheShapes) {
  const PackedMatrix weight = PackedMatrix::pack(random({5, 8}));
  EXPECT_ERROR(linear(random({2, 7}), weight), "linear: x [2, 7] does not match weight [5, 8]");
  EXPECT_ERROR(linear(random({2, 8}), weight, random({4})), "linear: bias must have shape [5], not [4]");
  EXPECT_ERROR(linear(random({2, 8}), weight, {}, {.gated = true}), "needs pairs of rows");
  if (device() == Device::cuda) {
    EXPECT_ERROR(linear(Tensor::zeros({2, 8}), weight),
                 "linear: x is on cpu, but the other arguments are on cuda");
  }
}

}  // namespace
}  // namespace treadle
