#include <map>
#include <numeric>
#include <set>

#include <treadle/core/files.hpp>
#include <treadle/train/corpus.hpp>
#include <treadle/train/data.hpp>
#include <treadle/train/shuffle.hpp>

#include "support/support.hpp"

namespace treadle::training {
namespace {

using test::TempFolder;

TrainingBatch all_rows(const Rows& rows) {
  std::vector<int64_t> indices(rows.count());
  std::iota(indices.begin(), indices.end(), 0);
  return rows.batch(indices);
}

TEST(Shuffle, PermutesEveryCount) {
  for (const int64_t count : {1, 2, 3, 4, 5, 16, 17, 255, 1000}) {
    std::set<int64_t> seen;
    for (int64_t i = 0; i < count; ++i) seen.insert(shuffled(i, count, 7, 3));
    EXPECT_EQ(std::ssize(seen), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
}

TEST(Shuffle, PutsARowAnywhereEquallyOften) {
  constexpr int kCount = 10, kDraws = 10'000;
  std::vector<int> by_seed(kCount), by_epoch(kCount);
  for (int draw = 0; draw < kDraws; ++draw) {
    ++by_seed[shuffled(3, kCount, draw, 0)];
    ++by_epoch[shuffled(3, kCount, 0, draw)];
  }
  for (int i = 0; i < kCount; ++i) {
    EXPECT_NEAR(by_seed[i], 1000, 120);  // four deviations
    EXPECT_NEAR(by_epoch[i], 1000, 120);
  }
}

// Every token is a number of its own, so that a target tells which document it came from.
TEST(Rows, HoldEveryTargetOnceAfterItsOwnDocumentAlone) {
  constexpr Token kBos = 1;
  for (const int64_t context : {2, 7, 32}) {
    for (const std::optional<Token> bos : {std::optional<Token>(), std::optional(kBos)}) {
      const TempFolder folder;
      RowWriter writer(folder.path() / "rows", context, bos);
      std::mt19937 random(context);
      std::map<Token, Token> wanted;  // each target, and the first token of its document
      std::set<Token> whole;
      for (Token next = 2; next < 20'000;) {
        const bool is_text = random() % 2 == 0;
        Document document;
        const Token first = next;
        for (auto left = 2 + random() % (is_text ? 3 * context : context); left > 0; --left, ++next) {
          const bool is_target = next > first && (is_text || left == 1 || random() % 2 == 0);
          document.tokens.push_back(next);
          if (!is_text) document.learned.push_back(is_target);
          if (is_target) wanted[next] = first;
        }
        if (!is_text) whole.insert(first);
        writer.add(document);
      }
      writer.finish();

      const TrainingBatch batch = all_rows(Rows(folder.path() / "rows", context));
      for (size_t i = 0; i < batch.tokens.size(); ++i) {
        const Token target = batch.targets[i];
        if (target == TrainingBatch::kIgnored) continue;
        ASSERT_TRUE(wanted.contains(target));
        const Token first = wanted.extract(target).mapped();
        const auto start = static_cast<int32_t>(i) - batch.positions[i];
        ASSERT_TRUE(std::ranges::binary_search(batch.document_starts, start));
        const bool is_continued = batch.tokens[start] != first;
        ASSERT_FALSE(is_continued && whole.contains(first));
        ASSERT_EQ(batch.tokens[start] == kBos, bos && is_continued);
        for (size_t seen = start + (batch.tokens[start] == kBos); seen <= i; ++seen) {
          ASSERT_EQ(batch.tokens[seen], target - 1 - static_cast<Token>(i - seen));
          ASSERT_GE(batch.tokens[seen], first);
        }
      }
      EXPECT_TRUE(wanted.empty());
    }
  }
}

TEST(Rows, PackChatsTightly) {
  const TempFolder folder;
  RowWriter writer(folder.path() / "rows", 1023, {});
  std::mt19937 random(0);
  size_t tokens = 0;
  for (int i = 0; i < 3000; ++i) {
    const size_t length = 20 + random() % 600;
    writer.add({std::vector<Token>(length), std::vector<bool>(length, true)});
    tokens += length;
  }
  EXPECT_GT(static_cast<double>(tokens) / static_cast<double>(1024 * writer.finish()), 0.97);
}

TEST(TrainingData, VisitsEachRowOnceAnEpochAndNeverAHeldOutOne) {
  const TempFolder folder;
  RowWriter writer(folder.path() / "rows", 2, {});
  for (Token row = 0; row < 100; ++row) writer.add({{row, 0, 0}, {false, true, true}});
  writer.finish();
  const auto rows = std::make_shared<Rows>(folder.path() / "rows", 2);
  const auto ids = [](const TrainingBatch& batch) {
    std::vector<Token> firsts;
    for (size_t i = 0; i < batch.tokens.size(); i += 2) firsts.push_back(batch.tokens[i]);
    return firsts;
  };
  const TrainingData data(rows, nullptr, 0.1, 0), reseeded(rows, nullptr, 0.1, 1);
  const std::vector<Token> first = ids(data.training_batch(0, 90)),
                           held_out = ids(data.validation_batch(0, 10));
  std::set<Token> all(first.begin(), first.end());
  all.insert(held_out.begin(), held_out.end());
  EXPECT_EQ(all.size(), 100U);
  EXPECT_EQ(ids(reseeded.validation_batch(0, 10)), held_out);
  for (const auto& other : {ids(data.training_batch(90, 90)), ids(reseeded.training_batch(0, 90))}) {
    EXPECT_NE(other, first);
    EXPECT_TRUE(std::ranges::is_permutation(other, first));
  }
}

class Corpus : public test::PublicDataTest {};

TEST_F(Corpus, ReadsALongTextInPiecesAsIfItWereWhole) {
  std::string text = read_file(data("text/tinyshakespeare.txt")), windows_text;
  text += text + "END";
  for (const char c : text) windows_text += c == '\n' ? "\r\n" : std::string(1, c);
  for (const char* name : {"tokenizers/gpt2", "gguf-vocab/ggml-vocab-llama-spm.gguf"}) {
    const TempFolder folder;
    const Encoding encoding = {Tokenizer::load(data(name)), ChatTemplate(), {}, INT32_MAX};
    pack_files(std::vector{folder.write("plays.txt", windows_text)}, encoding, {1000},
               folder.path() / "rows");
    TrainingBatch batch = all_rows(Rows(folder.path() / "rows", 1000));
    std::erase(batch.targets, TrainingBatch::kIgnored);
    batch.targets.insert(batch.targets.begin(), batch.tokens.front());
    EXPECT_TRUE(batch.targets == encoding.tokenizer.encode(text)) << name;
  }
}

}  // namespace
}  // namespace treadle::training
