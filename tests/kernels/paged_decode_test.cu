#include <treadle/kernels/cuda/attention/paged_decode.cuh>

#include <numeric>

#include "support.cuh"

namespace treadle::cuda::test {
namespace {

using kernels::kPageTokens;

struct Decoding {
  int group;
  int kv_heads;
  int size;
  std::vector<int> positions;
  int window = INT32_MAX;
};

/// Whatever a row must not read is NaN. Norms and rotations are tested through the op.
template <class T>
void check_decoding(const Decoding& step, const Queue& queue) {
  constexpr DType dtype = sizeof(T) == 4 ? DType::f32 : DType::bf16;
  const kernels::KvLayout cache = {dtype, 1, step.kv_heads, step.size};
  const int rows = static_cast<int>(step.positions.size()), heads = step.group * step.kv_heads,
            size = step.size;
  const int row_pages = std::ranges::max(step.positions) / kPageTokens + 1;
  const int64_t page_elements = cache.keys_offset(1, 0);
  const auto place = [&](int row, int kv_head, int position, int is_value) {
    return (row * row_pages + position / kPageTokens) * page_elements + cache.keys_offset(0, kv_head) +
           is_value * cache.tile_elements() + position % kPageTokens * cache.padded_head_size();
  };
  const auto oldest = [&](int row) { return std::max(0, step.positions[row] + 1 - step.window); };
  Values past(rows * row_pages * page_elements, NAN), starts;
  for (int row = 0; row < rows; ++row) {
    starts.push_back(row * row_pages);
    for (int position = oldest(row); position < step.positions[row]; ++position) {
      for (int i = 0; i < 2 * step.kv_heads; ++i) {
        Values head = normal(size);
        head.resize(cache.padded_head_size());
        std::ranges::copy(head, past.begin() + place(row, i / 2, position, i % 2));
      }
    }
  }
  const Array pages(dtype, past), qkv(dtype, normal(rows * (heads + 2 * step.kv_heads) * size));
  Values addresses;
  for (int i = 0; i < rows * row_pages; ++i)
    addresses.push_back(static_cast<double>(reinterpret_cast<int64_t>(pages.data<T>() + i * page_elements)));
  const Array table(DType::i64, addresses), page_starts(DType::i32, starts), out(dtype, rows * heads * size);
  const Array positions(DType::i32, Values(step.positions.begin(), step.positions.end()));
  kernels::AttentionArgs args = {.qkv = qkv,
                                 .out = out,
                                 .rows = rows,
                                 .heads = heads,
                                 .scale = 0.125F,
                                 .window = step.window,
                                 .cache = cache,
                                 .positions = positions.data<int32_t>(),
                                 .page_starts = page_starts.data<int32_t>(),
                                 .pages = table.data<void*>(),
                                 .longest_sequence = 1};
  const attention::decode::Plan plan(args, queue.gpu);
  const Array workspace(DType::f32, plan.workspace_floats), arrivals(DType::i32, Values(queue.gpu.sm_count));
  args.workspace = workspace.data();
  attention::decode::run<T>(args, plan, arrivals.data<uint32_t>(), queue);

  const Values input = qkv.read(), stored = pages.read();
  const auto own = [&](int row, int head) {
    return &input[(row * (heads + 2 * step.kv_heads) + head) * size];
  };
  std::vector<Exact> exact;
  for (int row = 0; row < rows; ++row) {
    for (int head = 0; head < heads; ++head) {
      const int kv_head = head / step.group, last = step.positions[row];
      for (const int is_value : {0, 1}) {
        const double* wanted = own(row, heads + is_value * step.kv_heads + kv_head);
        ASSERT_TRUE(std::equal(wanted, wanted + size, &stored[place(row, kv_head, last, is_value)]));
      }
      Values sums(size), magnitudes(size);
      double total = 0;
      for (int position = oldest(row); position <= last; ++position) {
        const double* key = &stored[place(row, kv_head, position, 0)];
        const double weight = std::exp(args.scale * std::inner_product(key, key + size, own(row, head), 0.0));
        total += weight;
        for (int i = 0; i < size; ++i) {
          const double term = weight * key[cache.tile_elements() + i];
          sums[i] += term, magnitudes[i] += std::abs(term);
        }
      }
      const double error = sizeof(T) == 4 ? 4e-6 : 0x1p-8;  // tensor cores take rounded weights
      for (int i = 0; i < size; ++i) exact.push_back({sums[i] / total, error * magnitudes[i] / total});
    }
  }
  EXPECT_TRUE(holds(out, [&](int64_t i) { return exact[i]; })) << step.group << " heads of " << size;
  EXPECT_TRUE(holds(arrivals, [](int64_t) { return Exact{0}; }));
}

KERNEL_TEST_SUITE(PagedDecode);

TEST_P(PagedDecode, QueriesShareTheirKeysOnTensorCores) {
  check_decoding<BFloat16>({7, 1, 64, {0, 31, 32, 200}}, queue);
  check_decoding<BFloat16>({11, 2, 38, {70, 5}}, queue);
  check_decoding<BFloat16>({2, 2, 128, {270}}, queue);
  check_decoding<BFloat16>({4, 1, 80, {64, 150}, 70}, queue);
  check_decoding<BFloat16>({4, 1, 256, {100}}, queue);
}

TEST_P(PagedDecode, F32IsPlainArithmetic) {
  check_decoding<float>({2, 1, 128, {0, 130}}, queue);
  check_decoding<float>({1, 2, 200, {90}, 33}, queue);
}

TEST_P(PagedDecode, LongContextsAreSplit) {
  check_decoding<BFloat16>({3, 1, 128, {2500}}, queue);
  check_decoding<float>({1, 1, 64, {40, 3000}, 2900}, queue);
}

}  // namespace
}  // namespace treadle::cuda::test
