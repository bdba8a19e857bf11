#include <treadle/text/merger.hpp>

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace treadle::text {
namespace {

// The definition: apply the first merge that fits anywhere, at its leftmost place, and start again.
std::vector<Token> merge_slowly(std::vector<Token> tokens, const std::vector<Merge>& merges) {
  for (auto merge = merges.begin(); merge != merges.end();) {
    const auto place = std::adjacent_find(tokens.begin(), tokens.end(), [&](Token left, Token right) {
      return left == merge->left && right == merge->right;
    });
    if (place == tokens.end()) {
      ++merge;
      continue;
    }
    *place = merge->merged;
    tokens.erase(place + 1);
    merge = merges.begin();
  }
  return tokens;
}

std::vector<std::vector<Token>> merge_together(std::vector<std::vector<Token>> words,
                                               const std::vector<Merge>& merges) {
  std::vector<std::span<Token>> spans(words.begin(), words.end());
  Merger(merges).merge(spans);
  for (size_t i = 0; i < words.size(); ++i) words[i].resize(spans[i].size());
  return words;
}

TEST(Merger, FollowsTheDefinitionOnShortAndLongPieces) {
  constexpr int kSymbols = 3;
  std::mt19937 random(1);
  const auto below = [&](size_t limit) { return static_cast<Token>(random() % limit); };
  for (int round = 0; round < 1000; ++round) {
    std::vector<Merge> merges;
    while (merges.size() < 20) {
      const auto known = static_cast<Token>(kSymbols + merges.size());
      const Merge merge{below(1 + below(known)), below(1 + below(known)), known};
      const auto same_pair = [&](const Merge& other) {
        return other.left == merge.left && other.right == merge.right;
      };
      if (std::ranges::none_of(merges, same_pair)) merges.push_back(merge);
    }
    std::ranges::shuffle(merges, random);  // converted vocabularies do rank a merge before those of its parts

    std::vector<std::vector<Token>> words(round % 100 == 0 ? Merger::kMostWords : 3), expected;
    for (std::vector<Token>& word : words) {
      word.resize(below(1 + round % 130));
      for (Token& token : word) token = below(kSymbols);
      expected.push_back(merge_slowly(word, merges));
    }
    ASSERT_EQ(merge_together(words, merges), expected) << "round " << round;
  }
}

TEST(Merger, HandlesTheHighestIds) {
  constexpr Token kLast = kMaxTokens - 1;
  EXPECT_EQ(merge_together({{kLast, kLast, kLast}}, {})[0].size(), 3);
  EXPECT_EQ(merge_together({{kLast, kLast, kLast}}, {{kLast, kLast, 7}})[0], (std::vector<Token>{7, kLast}));
}

}  // namespace
}  // namespace treadle::text
