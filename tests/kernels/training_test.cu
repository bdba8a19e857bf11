// The kernels of training. Gradients are checked against differences of the definitions, in double.
#include <numeric>

#include <treadle/kernels/cuda/training/activation.cuh>
#include <treadle/kernels/cuda/training/logit_loss.cuh>
#include <treadle/kernels/cuda/training/parameters.cuh>
#include <treadle/kernels/cuda/training/turn_heads.cuh>

#include "support.cuh"

namespace treadle::cuda::test {
namespace {

constexpr DType kTrainingDTypes[] = {DType::f32, DType::bf16};
constexpr double kSlack = 1e-5;  // for a few f32 operations on values of about 1

/// The slope of `function()` along one of the values that it reads.
double slope(double& value, const std::function<double()>& function) {
  constexpr double kStep = 1e-5;
  const double before = std::exchange(value, value + kStep), above = function();
  value = before - kStep;
  const double below = function();
  value = before;
  return (above - below) / (2 * kStep);
}

KERNEL_TEST_SUITE(Training);

TEST_P(Training, ActivatesAndDifferentiates) {
  constexpr int64_t kRows = 35;
  for (const DType dtype : kTrainingDTypes) {
    for (const auto& [width, gated] :
         {std::pair<int64_t, bool>(13, true), {1032, true}, {13, false}, {16, false}}) {
      const int64_t pitch = gated ? 2 * width : width;
      const Array x(dtype, normal(kRows * pitch)), grad(dtype, normal(kRows * width));
      const Array out(dtype, grad.count), of_x(dtype, x.count), sums(DType::f32, 2 * width);
      activate({x, {}, out, kRows, width, Activation::silu, gated}, queue);
      activate({x, grad, of_x, kRows, width, Activation::silu, gated, gated ? nullptr : sums.data()}, queue);

      Values values = x.read(), totals(2 * width);
      const Values grads = grad.read();
      const auto result = [&, width = width, gated = gated](int64_t i) {
        const double* gate = &values[i / width * pitch + i % width];
        return *gate / (1 + std::exp(-*gate)) * (gated ? gate[width] : 1);
      };
      EXPECT_TRUE(holds(out, [&](int64_t i) { return Exact{result(i), kSlack}; }));
      EXPECT_TRUE(holds(of_x, [&, width = width](int64_t i) {
        const int64_t output = i / pitch * width + i % width;
        const double exact = grads[output] * slope(values[i], [&] { return result(output); });
        totals[i / pitch / kernels::ActivationArgs::kSummedRows * width + i % width] += exact;
        return Exact{exact, kSlack};
      }));
      EXPECT_TRUE(gated || holds(sums, [&](int64_t i) { return Exact{totals[i], 4 * kSlack}; }));
    }
  }
}

void check_turning(DType dtype, int size, const Queue& queue) {
  constexpr int64_t kRows = 3, kHeads = 4;  // two of queries, one of keys and one of values
  const Array qkv(dtype, normal(kRows * kHeads * size)), grad(dtype, normal(qkv.count));
  const Array table(DType::f32, normal(kRows * size, 0.5)), weights(DType::f32, normal(2 * size, 0.2, 1));
  const Array out(dtype, kRows * 3 * size), of_weights(DType::f32, kRows * 2 * size);
  Values x = qkv.read(), w = weights.read();
  const Values angles = table.read(), grads = grad.read();
  kernels::TurnHeadsArgs args = {qkv, out,  kRows,        2,
                                 1,   size, table.data(), {weights.data(), weights.data() + size, 0.01F}};
  turn_heads(args, queue);
  args.out = grad;
  turn_heads_gradient({args, of_weights.data()}, queue);

  const auto turned = [&](int64_t row, int64_t head) {
    const double* in = &x[(row * kHeads + head) * size];
    double squares = 0;
    for (int i = 0; i < size; ++i) squares += in[i] * in[i];
    const auto normed = [&](int i) {
      return in[i] * w[head / 2 * size + i] / std::sqrt(squares / size + 0.01);
    };
    Values result(size);
    for (int i = 0, half = size / 2; i < half; ++i) {
      const double cosine = angles[row * size + i], sine = angles[row * size + half + i];
      result[i] = normed(i) * cosine - normed(half + i) * sine;
      result[half + i] = normed(half + i) * cosine + normed(i) * sine;
    }
    return result;
  };
  const auto loss = [&](int64_t row) {
    double total = 0;
    for (int64_t head = 0; head < 3; ++head) {
      const Values result = turned(row, head);
      total += std::inner_product(result.begin(), result.end(), &grads[(row * kHeads + head) * size], 0.0);
    }
    return total;
  };
  EXPECT_TRUE(
      holds(out, [&](int64_t i) { return Exact{turned(i / size / 3, i / size % 3)[i % size], kSlack}; }));
  EXPECT_TRUE(holds(grad, [&](int64_t i) {
    if (i / size % kHeads == 3) return Exact{grads[i]};
    return Exact{slope(x[i], [&] { return loss(i / size / kHeads); }), kSlack};
  }));
  EXPECT_TRUE(holds(of_weights, [&](int64_t i) {
    return Exact{slope(w[i % (2 * size)], [&] { return loss(i / (2 * size)); }), kSlack};
  }));
}

TEST_P(Training, TurnsHeadsAndBack) {
  for (const DType dtype : kTrainingDTypes) {
    for (const int size : {6, 80, 256}) check_turning(dtype, size, queue);
  }
}

void check_loss(DType dtype, int64_t width, float cap, const Queue& queue) {
  const int64_t classes = width - 11;
  const Values wanted = {0, -100, static_cast<double>(classes - 1)};
  const Array logits(dtype, normal(3 * width, 3)), targets(DType::i32, wanted), losses(DType::f32, 3);
  Values x = logits.read(), totals(3);
  logit_loss({logits, 3, width, classes, targets.data<int32_t>(), cap, losses.data(), true, 0.5F}, queue);
  const auto capped = [&](int64_t i) { return cap == 0 ? x[i] : cap * std::tanh(x[i] / cap); };
  for (int64_t i = 0; i < logits.count; ++i)
    totals[i / width] += i % width < classes ? std::exp(capped(i)) : 0;
  EXPECT_TRUE(holds(losses, [&](int64_t row) {
    if (wanted[row] < 0) return Exact{0};
    return Exact{std::log(totals[row]) - capped(row * width + std::lround(wanted[row])), kSlack};
  }));
  EXPECT_TRUE(holds(logits, [&](int64_t i) {
    if (wanted[i / width] < 0 || i % width >= classes) return Exact{0};
    const double of_capped =
        std::exp(capped(i)) / totals[i / width] - (i % width == std::lround(wanted[i / width]));
    return Exact{0.5 * of_capped * slope(x[i], [&] { return capped(i); }), kSlack * std::abs(of_capped)};
  }));
}

TEST_P(Training, ReplacesPaddedLogitsWithTheirGradient) {
  for (const DType dtype : kTrainingDTypes) {
    check_loss(dtype, 77, 0, queue);
    check_loss(dtype, 320, 4, queue);
  }
  check_loss(DType::bf16, 50304, 0, queue);
}

TEST_P(Training, AddsRunsOfRowsToATable) {
  constexpr int64_t kCount = 30;
  for (const int64_t width : {7, 1028}) {
    Values sorted = integers(kCount, 1, 3), reversed(kCount);
    std::ranges::sort(sorted);
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    const Array table(DType::f32, integers(5 * width, -9, 9)),
        rows(DType::bf16, integers(kCount * width, -9, 9));
    const Array indices(DType::i32, sorted), order(DType::i64, reversed);
    Values expected = table.read();
    const Values source = rows.read();
    add_rows({table.data(), rows, kCount, width, indices.data<int32_t>(), order.data<int64_t>()}, queue);
    for (int64_t i = 0; i < rows.count; ++i)
      expected[std::lround(sorted[kCount - 1 - i / width]) * width + i % width] += source[i];
    EXPECT_TRUE(holds(table, [&](int64_t i) { return Exact{expected[i]}; }));
  }
}

}  // namespace
}  // namespace treadle::cuda::test
