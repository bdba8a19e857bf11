#include <treadle/kernels/cuda/sample.cuh>

#include <algorithm>
#include <numeric>

#include "support.cuh"

namespace treadle::cuda::test {
namespace {

template <class T>
void upload(const Array& to, const std::vector<T>& values) {
  TREADLE_CUDA_CHECK(cudaMemcpy(to.data<T>(), values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
}

/// Each token's probability, by sorting. Tokens tied with the last one kept stay.
Values sorted_probabilities(const Values& logits, const SampleRequest& request) {
  Values order = logits;
  std::ranges::sort(order, std::greater());
  const double best = order[0];
  const auto weight = [&](double logit) { return std::exp((logit - best) / request.temperature); };
  const auto weight_from = [&](double least) {
    return std::accumulate(order.begin(), order.end(), 0.0, [&](double sum, double logit) {
      return sum + (logit >= least ? weight(logit) : 0);
    });
  };
  double least =
      order[request.top_k > 0 ? std::min<size_t>(request.top_k, order.size()) - 1 : order.size() - 1];
  if (request.top_p < 1) {
    size_t last = 0;
    for (double left = request.top_p * weight_from(least) - 1; left > 0;) left -= weight(order[++last]);
    least = order[last];
  }
  least = std::max(least, best + request.temperature * std::log(double{request.min_p}));
  Values shares;
  for (const double total = weight_from(least); const double logit : logits)
    shares.push_back(logit >= least ? weight(logit) / total : 0);
  return shares;
}

Values drawn(const Array& logits, const std::vector<SampleRequest>& requests, const Queue& queue) {
  const auto count = static_cast<int>(requests.size());
  const Array bytes(DType::i64, count * sizeof(SampleRequest) / 8), scratch(DType::f32, count * logits.count);
  const Array tokens(DType::i32, count), feed(DType::i32, count);
  upload(bytes, requests);
  sample({logits.data(), 0, static_cast<int>(logits.count), bytes.data<SampleRequest>(), count,
          scratch.data(), tokens.data<int32_t>(), feed.data<int32_t>()},
         queue);
  const Values result = tokens.read();
  EXPECT_TRUE(holds(feed, [&](int64_t i) { return Exact{std::max(result[i], 0.0)}; }));
  return result;
}

KERNEL_TEST_SUITE(Sampler);

TEST_P(Sampler, EachDrawIsWhereTheSortedDistributionPutsIt) {
  std::vector<SampleRequest> requests = {{.temperature = 1},
                                         {.temperature = 1, .top_k = 50, .top_p = 0.9F},
                                         {.temperature = 3, .top_k = 5000},
                                         {.temperature = 0.8F, .top_p = 0.5F},
                                         {.temperature = 0.1F, .top_k = 3, .min_p = 0.01F}};
  // Rounding to bf16 makes ties at every cut-off. That last case also has no room for its gaps on chip.
  for (const auto& [vocabulary, dtype] :
       {std::pair(7, DType::f32), {9001, DType::f32}, {4100, DType::bf16}}) {
    const Array logits(DType::f32, Array(dtype, normal(vocabulary, 2)).read());
    if (dtype == DType::bf16) queue.gpu.shared_bytes = 32 << 10;
    for (size_t i = 0; i < requests.size(); ++i) requests[i].seed = vocabulary + i;
    const Values tokens = drawn(logits, requests, queue);
    for (size_t i = 0; i < requests.size(); ++i) {
      const Values shares = sorted_probabilities(logits.read(), requests[i]);
      const auto token = static_cast<int64_t>(tokens[i]);
      const double before = std::accumulate(shares.begin(), shares.begin() + token, 0.0),
                   share = shares.at(token);
      EXPECT_GT(share, 0);
      EXPECT_NEAR(philox(requests[i].seed, 0).words[0] * 0x1p-32, before + share / 2, share / 2 + 1e-6)
          << "request " << i << " of " << vocabulary;
    }
  }
}

TEST_P(Sampler, EveryBlockHasASayInTheBest) {
  Values values = normal(5000);
  values[4999] = values[3000] = 9;
  const Array adjustments(DType::i32, 2 * sizeof(LogitAdjustment) / 4);
  upload(adjustments, std::vector<LogitAdjustment>{{3000, 2, 0}, {700, 1, 100}});
  const auto* list = adjustments.data<LogitAdjustment>();
  EXPECT_EQ(drawn(Array(DType::f32, values),
                  {{},
                   {.adjustments = list, .adjustment_count = 1},
                   {.temperature = 1, .adjustments = list, .adjustment_count = 2}},
                  queue),
            (Values{3000, 4999, 700}));
  values[4000] = NAN;
  EXPECT_EQ(drawn(Array(DType::f32, values), {{}, {.temperature = 1}}, queue), Values(2, kNoToken));
}

}  // namespace
}  // namespace treadle::cuda::test
