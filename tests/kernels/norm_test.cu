#include <treadle/kernels/cuda/batch_norm.cuh>
#include <treadle/kernels/cuda/norm_gradient.cuh>

#include "support.cuh"

namespace three_pass_norm {
#include "../../benchmarks/kernels/ladders/norm/1_three_passes.cu"
}
namespace welford_norm {
#include "../../benchmarks/kernels/ladders/norm/2_welford.cu"
}

namespace treadle::cuda::test {
namespace {

constexpr float kEpsilon = 1e-3F;

using Index = std::function<int64_t(int64_t)>;

/// The sum of the terms of each group.
std::vector<Exact> sums_by(const Index& group_of, int64_t groups, int64_t count,
                           const std::function<Exact(int64_t)>& term) {
  std::vector<Exact> sums(groups);
  for (int64_t i = 0; i < count; ++i) {
    const auto [value, slack] = term(i);
    sums[group_of(i)].value += value;
    sums[group_of(i)].slack += slack + sum_slack(std::abs(value), count / groups);
  }
  return sums;
}

/// A norm by its definition, over any grouping of the elements.
struct Standardized {
  Standardized(const Values& x, int64_t groups, Index group_of, bool centered)
      : group_of(group_of),
        size(static_cast<double>(x.size()) / static_cast<double>(groups)),
        centered(centered),
        means(groups),
        variances(groups),
        units(x.size()) {
    for (size_t i = 0; i < x.size() && centered; ++i) means[group_of(i)] += x[i] / size;
    for (size_t i = 0; i < x.size(); ++i)
      variances[group_of(i)] += std::pow(x[i] - means[group_of(i)], 2) / size;
    for (size_t i = 0; i < x.size(); ++i) {
      // A mean is good to a few roundings of its own size, however small the gaps from it are.
      const double mean = means[group_of(i)], unit = (x[i] - mean) * scale(i);
      units[i] = {unit, (std::abs(unit) + 1) *
                            (sum_slack(1, std::lround(size)) + 8 * kRoundoff * std::abs(mean) * scale(i))};
    }
  }

  double scale(int64_t i) const { return 1 / std::sqrt(variances[group_of(i)] + kEpsilon); }

  Exact scaled(int64_t i, double weight, double bias) const {
    return {units[i].value * weight + bias,
            units[i].slack * std::abs(weight) + 2 * kRoundoff * std::abs(bias)};
  }

  /// From the gradient of the standardised values.
  std::function<Exact(int64_t)> gradient(const Values& g) const {
    const auto levels = sums_by(group_of, means.size(), g.size(),
                                [&](int64_t i) { return Exact{centered ? g[i] / size : 0}; });
    const auto slopes =
        sums_by(group_of, means.size(), g.size(), [&](int64_t i) { return scaled(i, g[i] / size, 0); });
    return [=, this](int64_t i) {
      const Exact level = levels[group_of(i)], slope = slopes[group_of(i)], unit = units[i];
      const double value = g[i] - level.value - slope.value * unit.value;
      return Exact{value * scale(i),
                   scale(i) * (level.slack + slope.slack * std::abs(unit.value) +
                               unit.slack * (std::abs(slope.value) + std::abs(value) + std::abs(g[i])))};
    };
  }

  Index group_of;
  double size;
  bool centered;
  Values means, variances;
  std::vector<Exact> units;
};

KERNEL_TEST_SUITE(Norm);

TEST_P(Norm, MatchesTheDefinitionWhenTheMeanIsLarge) {
  for_each_row_case([&](const RowCase& c) {
    for (const bool centered : {false, true}) {
      // The squares overflow f16, and in f32 their mean would hide the variance.
      const Array x(c.dtype, normal(c.count(), c.dtype == DType::f32 ? 0.5 : 16, 1000), c.shift);
      const Array weight(centered == (c.rows % 2 == 0) ? c.dtype : DType::f32, normal(c.width)),
          bias(weight.dtype, normal(c.width));
      const Array out(c.dtype, c.count());
      norm_rows({x, out, c.rows, c.width, kEpsilon, centered, weight, centered ? bias : Buffer()}, queue);
      const Standardized exact(x.read(), c.rows, [&](int64_t i) { return i / c.width; }, centered);
      const Values w = weight.read(), b = bias.read();
      EXPECT_TRUE(holds(
          out, [&](int64_t i) { return exact.scaled(i, w[i % c.width], centered ? b[i % c.width] : 0); }));
    }
  });
}

TEST_P(Norm, NarrowsAndAddsAResidual) {
  for (const DType dtype : kFloatDTypes) {
    for (const int64_t width : {67, 1024}) {
      const Array x(DType::f32, normal(3 * width)), residual(DType::f32, normal(x.count)),
          out(dtype, x.count);
      normalize({x, out, 3, width, {.epsilon = kEpsilon}, residual.data()}, queue);
      const Standardized exact(x.read(), 3, [&](int64_t i) { return i / width; }, false);
      const Values added = residual.read();
      EXPECT_TRUE(holds(out, [&](int64_t i) { return exact.scaled(i, 1, added[i]); }));
    }
  }
}

TEST_P(Norm, RoundsRowsForTheNextProduct) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (const int64_t width : {4, 260, 768, 8192}) {
      const bool centered = width % 256 == 0;
      const Array x(DType::f32, normal(3 * width, 0.5, centered ? 1000 : 0)), out(dtype, x.count);
      const Array weight(DType::f32, normal(width)), bias(DType::f32, normal(width));
      const kernels::NormArgs args = {
          x, out, 3, width, {weight.data(), centered ? bias.data() : nullptr, kEpsilon, centered}};
      ASSERT_TRUE(short_norm::suits(args));
      normalize(args, queue);
      const Standardized exact(x.read(), 3, [&](int64_t i) { return i / width; }, centered);
      const Values w = weight.read(), b = bias.read();
      EXPECT_TRUE(
          holds(out, [&](int64_t i) { return exact.scaled(i, w[i % width], centered ? b[i % width] : 0); }));
    }
  }
}

TEST_P(Norm, GradientsMatchTheDefinition) {
  for_each_row_case([&](const RowCase& c) {
    const bool centered = c.rows != 4 && c.rows != 5;
    const Array x(c.dtype, normal(c.count(), 2, 3)), grad(c.dtype, normal(c.count()), c.shift),
        out(c.dtype, c.count());
    const Array weight(c.dtype, normal(c.width)), weight_grad(DType::f32, c.width),
        bias_grad(DType::f32, c.width);
    const kernels::RowNormArgs forward = {x, out, c.rows, c.width, kEpsilon, centered, weight};
    const Array workspace(DType::f32, norm_gradient_workspace(forward, queue.gpu));
    norm_gradient({forward, grad, weight_grad.data(), bias_grad.data(), workspace.data()}, queue);

    const Standardized exact(x.read(), c.rows, [&](int64_t i) { return i / c.width; }, centered);
    const Values w = weight.read(), g = grad.read();
    Values weighted = g;
    for (int64_t i = 0; i < c.count(); ++i) weighted[i] *= w[i % c.width];
    EXPECT_TRUE(holds(out, exact.gradient(weighted)));
    const Index column_of = [&](int64_t i) { return i % c.width; };
    const auto weights =
        sums_by(column_of, c.width, c.count(), [&](int64_t i) { return exact.scaled(i, g[i], 0); });
    const auto biases = sums_by(column_of, c.width, c.count(), [&](int64_t i) { return Exact{g[i]}; });
    EXPECT_TRUE(holds(weight_grad, [&](int64_t i) { return weights[i]; }));
    EXPECT_TRUE(holds(bias_grad, [&](int64_t i) { return biases[i]; }));
  });
}

TEST_P(Norm, RungsAgree) {
  const Array x(DType::bf16, normal(3 * 700, 16, 1000)), weight(DType::bf16, normal(700)),
      bias(DType::bf16, normal(700));
  const Values w = weight.read(), b = bias.read();
  for (const bool centered : {false, true}) {
    const Standardized exact(x.read(), 3, [&](int64_t i) { return i / 700; }, centered);
    for (const auto rung : {three_pass_norm::run, welford_norm::run}) {
      const Array out(DType::bf16, x.count);
      rung(x.data<BFloat16>(), weight.data<BFloat16>(), bias.data<BFloat16>(), out.data<BFloat16>(), 3, 700,
           kEpsilon, centered, queue);
      EXPECT_TRUE(holds(out, [&](int64_t i) { return exact.scaled(i, w[i % 700], b[i % 700]); }));
    }
  }
}

KERNEL_TEST_SUITE(BatchNorm);

void check_batch_norm(int64_t outer, int64_t channels, int64_t inner, DType dtype, const Queue& queue) {
  SCOPED_TRACE(testing::Message() << outer << " by " << channels << " by " << inner);
  const int64_t count = outer * channels * inner;
  const Array x(dtype, normal(count, 2, 100)), grad(dtype, normal(count)), out(dtype, count);
  const auto per_channel = [&](double mean) { return Array(DType::f32, normal(channels, 0.2, mean)); };
  const Array weight = per_channel(1), bias = per_channel(0), running_mean = per_channel(99),
              running_variance = per_channel(4);
  const Array mean = per_channel(0), inverse = per_channel(0), weight_grad = per_channel(0),
              bias_grad = per_channel(0);
  kernels::BatchNormArgs args = {x,
                                 out,
                                 outer,
                                 channels,
                                 inner,
                                 kEpsilon,
                                 true,
                                 0.25F,
                                 nullptr,
                                 mean.data(),
                                 inverse.data(),
                                 weight.data(),
                                 bias.data(),
                                 running_mean.data(),
                                 running_variance.data()};
  const Array workspace(DType::u8, batch_norm_workspace(args, queue.gpu));
  args.workspace = workspace.data<void>();
  const Index channel_of = [&](int64_t i) { return i / inner % channels; };
  const Values values = x.read(), g = grad.read(), w = weight.read(), b = bias.read();
  const Values old_mean = running_mean.read(), old_variance = running_variance.read();
  const Standardized exact(values, channels, channel_of, true);

  args.training = false;
  const auto fixed_scale = [&](int64_t i) {
    return w[channel_of(i)] / std::sqrt(old_variance[channel_of(i)] + kEpsilon);
  };
  batch_norm(args, queue);
  EXPECT_TRUE(holds(out, [&](int64_t i) {
    const double scaled = (values[i] - old_mean[channel_of(i)]) * fixed_scale(i);
    return Exact{scaled + b[channel_of(i)], 8 * kRoundoff * std::abs(scaled)};
  }));
  batch_norm_gradient({args, grad, weight_grad.data(), bias_grad.data()}, queue);
  EXPECT_TRUE(holds(out, [&](int64_t i) {
    return Exact{g[i] * fixed_scale(i), 8 * kRoundoff * std::abs(g[i] * fixed_scale(i))};
  }));

  args.training = true;
  batch_norm(args, queue);
  EXPECT_TRUE(holds(out, [&](int64_t i) { return exact.scaled(i, w[channel_of(i)], b[channel_of(i)]); }));
  EXPECT_TRUE(holds(running_mean, [&](int64_t c) {
    return Exact{0.75 * old_mean[c] + 0.25 * exact.means[c], 400 * kRoundoff};
  }));
  EXPECT_TRUE(holds(running_variance, [&](int64_t c) {
    return Exact{0.75 * old_variance[c] + 0.25 * exact.variances[c] * exact.size / (exact.size - 1),
                 800 * kRoundoff};
  }));
  batch_norm_gradient({args, grad, weight_grad.data(), bias_grad.data()}, queue);
  Values weighted = g;
  for (int64_t i = 0; i < count; ++i) weighted[i] *= w[channel_of(i)];
  EXPECT_TRUE(holds(out, exact.gradient(weighted)));
  const auto weights =
      sums_by(channel_of, channels, count, [&](int64_t i) { return exact.scaled(i, g[i], 0); });
  const auto biases = sums_by(channel_of, channels, count, [&](int64_t i) { return Exact{g[i]}; });
  EXPECT_TRUE(holds(weight_grad, [&](int64_t c) { return weights[c]; }));
  EXPECT_TRUE(holds(bias_grad, [&](int64_t c) { return biases[c]; }));
}

TEST_P(BatchNorm, MatchesTheDefinitionInBothLayoutsAndModes) {
  check_batch_norm(2, 1, 1, DType::f32, queue);
  check_batch_norm(300, 70, 1, DType::f32, queue);
  check_batch_norm(900, 24, 1, DType::bf16, queue);
  check_batch_norm(5, 3, 49, DType::f16, queue);
  check_batch_norm(7, 2, 1600, DType::f32, queue);
  check_batch_norm(1, 2, 20'001, DType::bf16, queue);
}

TEST_P(BatchNorm, RefusesOneValueForEachChannelAndMissingStatistics) {
  const Array x(DType::f32, 4);
  EXPECT_THROW(batch_norm({x, x, 1, 4, 1, kEpsilon, true}, queue), ValueError);
  EXPECT_THROW(batch_norm({x, x, 2, 2, 1, kEpsilon, false}, queue), ValueError);
}

}  // namespace
}  // namespace treadle::cuda::test
