#include <treadle/ops/attention.hpp>

#include <complex>
#include <numeric>

#include <treadle/nn/rotary.hpp>
#include <treadle/ops/post_norm.hpp>

#include "ops/reference.hpp"
#include "support/backends.hpp"

namespace treadle {
namespace {

using test::Expected;

struct Heads {
  int queries;
  int kv;
  int size;
  bool rotary;
  bool normed = false;
  std::optional<int> window;
  std::optional<float> soft_cap;
  std::optional<DType> dtype;  // of the input and the output, if not the cache's
};

/// Feeds sequences to the op in pieces, and checks each output against softmax(q kᵀ) v over what it sees.
class Scenario {
 public:
  Scenario(Heads heads, DType dtype, Device device, const std::vector<int>& lengths)
      : heads_(heads),
        device_(device),
        cache_{dtype, 2, heads.kv, heads.size},
        frequencies_(nn::rotary_frequencies(heads.size, 100)) {
    if (heads.normed)
      norms_ = {normal(1, 0.2, {heads.size}, 11).to(device), normal(1, 0.2, {heads.size}, 12).to(device),
                0.3F};
    for (const int length : lengths) {
      Past& past = pasts_.emplace_back();
      past.qkv =
          normal(0, 1, {length, int64_t{heads.queries + 2 * heads.kv} * heads.size}, pasts_.size(), dtype);
      past.rotated = rotate(normalize(past.qkv));
      for (int page = 0; page * kPageTokens < length; ++page) {
        past.pages.push_back(Tensor::full({cache_.page_bytes() / size_of(dtype)}, NAN, dtype, device));
      }
    }
  }

  /// Takes the next counts[i] tokens of sequence i, and one padding row.
  void step(const std::vector<int>& counts) {
    std::vector<int32_t> positions, page_starts, sequence_starts = {0};
    std::vector<int64_t> pages;
    std::vector<float> qkv;
    std::vector<Expected> expected;
    for (size_t s = 0; s < counts.size(); ++s) {
      Past& past = pasts_[s];
      for (const float value : past.qkv.narrow(0, past.done, counts[s]).to_vector<float>())
        qkv.push_back(value);
      for (int i = 0; i < counts[s]; ++i) {
        expect_row(past, past.done, expected);
        positions.push_back(past.done++);
        page_starts.push_back(static_cast<int32_t>(pages.size()));
      }
      for (const Tensor& page : past.pages) pages.push_back(reinterpret_cast<int64_t>(page.raw_data()));
      if (counts[s] > 0) sequence_starts.push_back(static_cast<int32_t>(positions.size()));
    }
    qkv.resize(qkv.size() + pasts_[0].qkv.size(1), 1);
    expected.resize(expected.size() + size_t{1} * heads_.queries * heads_.size, {0, 0});
    positions.push_back(0);
    page_starts.push_back(-1);
    sequence_starts.push_back(static_cast<int32_t>(positions.size()));

    const Batch batch = {.positions = Tensor::from_vector(positions, device_),
                         .sequence_starts = Tensor::from_vector(sequence_starts, device_),
                         .longest_sequence = *std::ranges::max_element(counts),
                         .cache = cache_,
                         .pages = Tensor::from_vector(pages, device_),
                         .page_starts = Tensor::from_vector(page_starts, device_)};
    const Tensor table =
        heads_.rotary ? rotary_table(batch.positions, Tensor::from_vector(frequencies_, device_)) : Tensor();
    const Tensor input = Tensor::from_vector(qkv, device_)
                             .view({std::ssize(positions), -1})
                             .to(heads_.dtype.value_or(cache_.dtype));
    test::poison_free_memory(device_);
    const AttentionOptions options = {1,      heads_.queries, scale(),        table,
                                      norms_, heads_.window,  heads_.soft_cap};
    EXPECT_TRUE(test::matches(attention(input, batch, options), expected))
        << fmt::format("{} heads {}/{} of {}, window {}, counts {}", cache_.dtype, heads_.queries, heads_.kv,
                       heads_.size, heads_.window.value_or(0), counts);
  }

  /// Makes any later read of a sequence's page show in the output.
  void poison_page(int sequence, int page) {
    const Tensor& memory = pasts_[sequence].pages[page];
    memory.copy_(Tensor::full(memory.shape(), NAN, cache_.dtype, device_));
  }

 private:
  struct Past {
    Tensor qkv;
    std::vector<double> rotated;
    std::vector<Tensor> pages;
    int done = 0;
  };

  float scale() const { return 1.5F / std::sqrt(static_cast<float>(heads_.size)); }
  int64_t at(int64_t position, int head) const {
    return (position * (heads_.queries + 2 * heads_.kv) + head) * heads_.size;
  }

  std::vector<double> normalize(const Tensor& input) const {
    std::vector<double> qkv = input.to_vector<double>();
    if (!heads_.normed) return qkv;
    const auto normed_by = [&](const Tensor& weight) {
      return test::normalized(input, {weight, {}, norms_.epsilon, false});
    };
    const std::vector<double> as_queries = normed_by(norms_.query_weight);
    const std::vector<double> as_keys = normed_by(norms_.key_weight);
    for (int64_t i = 0; i < std::ssize(qkv); ++i) {
      const int64_t head = i % at(1, 0) / heads_.size;
      if (head < heads_.queries + heads_.kv) qkv[i] = head < heads_.queries ? as_queries[i] : as_keys[i];
    }
    return qkv;
  }

  std::vector<double> rotate(std::vector<double> qkv) const {
    const int half = heads_.size / 2;
    for (int position = 0; heads_.rotary && at(position, 0) < std::ssize(qkv); ++position) {
      for (int head = 0; head < heads_.queries + heads_.kv; ++head) {
        double* values = &qkv[at(position, head)];
        for (int i = 0; i < half; ++i) {
          const double angle = static_cast<float>(position) * frequencies_[i];
          const std::complex<double> turned =
              std::complex(values[i], values[i + half]) * std::polar(1.0, angle);
          values[i] = turned.real();
          values[i + half] = turned.imag();
        }
      }
    }
    return qkv;
  }

  void expect_row(const Past& past, int position, std::vector<Expected>& expected) const {
    for (int head = 0; head < heads_.queries; ++head) {
      const int key_head = heads_.queries + head / (heads_.queries / heads_.kv);
      std::vector<double> sums(heads_.size), magnitudes(heads_.size);
      double total = 0;
      for (int other = 0; other <= position; ++other) {
        if (heads_.window && position - other >= *heads_.window) continue;
        const double* query = &past.rotated[at(position, head)];
        const double score =
            scale() * std::inner_product(query, query + heads_.size, &past.rotated[at(other, key_head)], 0.0);
        const double weight =
            std::exp(heads_.soft_cap ? *heads_.soft_cap * std::tanh(score / *heads_.soft_cap) : score);
        const double* value = &past.rotated[at(other, key_head + heads_.kv)];
        total += weight;
        for (int i = 0; i < heads_.size; ++i) {
          sums[i] += weight * value[i];
          magnitudes[i] += weight * std::abs(value[i]);
        }
      }
      // Queries, keys, weights and the output are each rounded once; f32 sums add a little more.
      const double error = 4 * test::rounding_error(cache_.dtype) + 4e-6;
      for (int i = 0; i < heads_.size; ++i)
        expected.push_back({sums[i] / total, error * magnitudes[i] / total + 1e-7});
    }
  }

  Heads heads_;
  Device device_;
  KvLayout cache_;
  std::vector<float> frequencies_;
  HeadNorms norms_;
  std::vector<Past> pasts_;
};

class Attention : public test::BackendTest {};
INSTANTIATE_ON(all_backends, Attention);

void check_mixed_batches(Device device, std::initializer_list<Heads> cases) {
  for (const DType dtype : test::kModelDTypes) {
    for (const Heads& heads : cases) {
      Scenario scenario(heads, dtype, device, {140, 70, 4});
      scenario.step({63, 1, 0});
      scenario.step({1, 1, 1});
      scenario.step({1, 66, 1});
      scenario.step({74, 1, 1});
      scenario.step({1, 1, 1});
    }
  }
}

TEST_P(Attention, MixedBatchesAcrossPageBoundaries) {
  check_mixed_batches(device(), {{2, 2, 64, false},
                                 {6, 2, 64, true},
                                 {2, 1, 128, true},
                                 {3, 1, 6, true},
                                 {2, 2, 100, true},
                                 {1, 1, 256, true},
                                 {50, 1, 8, false}});
}

TEST_P(Attention, ActivationsMayBeWiderThanTheCache) {
  check_mixed_batches(device(), {{.queries = 7, .kv = 1, .size = 64, .rotary = true, .dtype = DType::f32},
                                 {.queries = 2, .kv = 2, .size = 10, .rotary = true, .dtype = DType::f32}});
}

TEST_P(Attention, SeveralPromptsAmongManyDecodingRows) {
  std::vector<int> lengths(70, 3), counts(70, 1);
  for (const auto& [sequence, count] : {std::pair(0, 2), {31, 129}, {32, 2}, {40, 270}, {69, 65}})
    lengths[sequence] = count + 2, counts[sequence] = count;
  Scenario scenario({2, 1, 128, true}, DType::bf16, device(), lengths);
  scenario.step(std::vector(70, 2));
  scenario.step(counts);
}

TEST_P(Attention, NormalisesQueriesAndKeysBeforeRotatingThem) {
  check_mixed_batches(device(), {{2, 2, 64, false, true}, {2, 1, 128, true, true}, {3, 3, 38, true, true}});
}

TEST_P(Attention, SeesOnlyItsWindow) {
  for (const int window : {1, 5, 64, 65})
    check_mixed_batches(device(), {{1, 1, 64, true, false, window}, {2, 1, 6, true, false, window}});
}

TEST_P(Attention, SoftCapsScoresBeforeMaskingThem) {
  check_mixed_batches(
      device(),
      {{2, 1, 64, true, false, {}, 2}, {2, 2, 20, true, false, 9, 50}, {2, 1, 256, true, true, 40, 2}});
}

TEST_P(Attention, NeverReadsPagesBeforeTheWindow) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    Scenario scenario({2, 1, 64, true, false, 600}, dtype, device(), {800});
    scenario.step({727});
    scenario.poison_page(0, 0);
    scenario.poison_page(0, 1);
    for (const int count : {1, 63, 1}) scenario.step({count});
    scenario.poison_page(0, 2);
    for (const int count : {7, 1}) scenario.step({count});
  }
}

TEST_P(Attention, LongSequencesThatAreSplitAmongBlocks) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    Scenario scenario({2, 1, 64, true}, dtype, device(), {1100, 260});
    scenario.step({1090, 255});
    for (int i = 0; i < 4; ++i) scenario.step({1, 1});
  }
}

TEST_P(Attention, PostNormAddsTheResidualAfterNormalising) {
  for (const int64_t width : {1, 67, 1152}) {
    const Tensor x = random({3, width}, DType::f32, 0, 1e5);  // past f16's range, as in Gemma 3
    const Tensor residual = random({3, width});
    const Norm norm = {random({width}), {}, 1e-6F, false};
    const std::vector<double> addends = residual.to_vector<double>();
    std::vector<Expected> expected;
    for (const double value : test::normalized(x, norm)) {
      const double addend = addends[expected.size()];
      expected.push_back({value + addend, 1e-6 * (std::abs(value) + std::abs(addend))});
    }
    EXPECT_TRUE(test::matches(post_norm(x, norm, residual), expected));
  }
}

TEST_P(Attention, RotationIsAccurateAtLargePositions) {
  const Tensor table = rotary_table(Tensor::from_vector<int32_t>({131071}, device()),
                                    Tensor::from_vector<float>({1, 0.5F}, device()));
  EXPECT_TRUE(test::matches(table, {{std::cos(131071.0), 3e-7},
                                    {std::cos(65535.5), 3e-7},
                                    {std::sin(131071.0), 3e-7},
                                    {std::sin(65535.5), 3e-7}}));
}

}  // namespace
}  // namespace treadle
