#include <treadle/text/tokenizer.hpp>

#include <random>
#include <thread>

#include <treadle/text/detokenizer.hpp>

#include "text/tiny_tokenizer.hpp"

namespace treadle::test {
namespace {

TEST(Tokenizer, EncodesAndDecodesBytes) {
  const Tokenizer tokenizer = load_json(kByteLevelJson);
  EXPECT_EQ(tokenizer.encode("ab abbé"), (Tokens{3, 4, 1, 5, 6}));
  EXPECT_EQ(tokenizer.decode(Tokens{3, 4, 7, 1, 5, 6}), "ab abbé");
  EXPECT_EQ(tokenizer.encode(""), Tokens{});
  EXPECT_EQ(tokenizer.size(), 8);
  EXPECT_EQ(tokenizer.find("<end>"), 7);
  EXPECT_EQ(tokenizer.find("ba"), std::nullopt);
  EXPECT_EQ(tokenizer.spelling(4), "Ġab");
  EXPECT_EQ(tokenizer.spelling(7), "<end>");
  EXPECT_EQ(tokenizer.bytes(5), "\xC3");
}

TEST(Tokenizer, RefusesBadInput) {
  const Tokenizer tokenizer = load_json(kByteLevelJson);
  EXPECT_ERROR(tokenizer.encode("caf\xE9 au lait"), "not valid UTF-8 at byte 3 (0xE9)");
  EXPECT_ERROR(tokenizer.decode(Tokens{8}), "token 8 is outside the vocabulary of 8");
  EXPECT_ERROR(tokenizer.decode(Tokens{-1}), "token -1 is outside");
}

TEST(Tokenizer, TakesWholeWordsOnlyWithIgnoreMerges) {
  const std::string json = edited(kByteLevelJson, R"("©": 6)", R"("Ġba": 6)");
  EXPECT_EQ(load_json(json).encode(" ba"), (Tokens{2, 1, 0}));
  EXPECT_EQ(load_json(edited(json, R"("dropout": null)", R"("ignore_merges": true)")).encode(" ba"),
            Tokens{6});
}

TEST(Tokenizer, NormalizesToNfc) {
  const Tokenizer tokenizer =
      load_json(edited(kByteLevelJson, R"("normalizer": null)", R"("normalizer": {"type": "NFC"})"));
  EXPECT_EQ(tokenizer.encode("e\u0301"), (Tokens{5, 6}));
}

TEST(Tokenizer, MatchesAddedTokensAsTheirFlagsSay) {
  const auto with_flags = [](std::string_view flags) {
    return load_json(edited(kByteLevelJson, R"("special": true)", flags));
  };
  EXPECT_EQ(with_flags(R"("special": false)").encode("a <end> b"), (Tokens{0, 2, 7, 2, 1}));
  EXPECT_EQ(with_flags(R"("special": false)").decode(Tokens{7}), "<end>");
  EXPECT_EQ(with_flags(R"("lstrip": true)").encode("a  <end> b"), (Tokens{0, 7, 2, 1}));
  EXPECT_EQ(with_flags(R"("rstrip": true)").encode("a <end>  b"), (Tokens{0, 2, 7, 1}));
  EXPECT_EQ(with_flags(R"("single_word": true)").encode("a<end> <end>"), (Tokens{0, 2, 7}));
}

TEST(Tokenizer, FallsBackToBytesAndThenToUnknown) {
  const Tokenizer tokenizer = load_json(kSentencePieceJson);
  EXPECT_EQ(tokenizer.encode("aéxya"), (Tokens{1, 7, 2, 3, 0, 5}));
  EXPECT_EQ(tokenizer.decode(Tokens{1, 7, 2, 3, 7}), "aé a");
}

TEST(Tokenizer, MergesAcrossASpaceWhereTheVocabularyDoes) {
  EXPECT_EQ(load_json(kSentencePieceJson).encode("a ab a"), (Tokens{1, 7, 7, 8}));
}

TEST(Tokenizer, GivesARenderedChatOneBos) {
  EXPECT_EQ(load_json(kSentencePieceJson).encode("<s>a", kWithControls), (Tokens{1, 5}));
}

TEST(Detokenizer, KeepsTheLeadingSpaceOfAContinuation) {
  const Tokenizer tokenizer = load_json(kSentencePieceJson);
  EXPECT_EQ(Detokenizer(tokenizer).push(7), "a");
  EXPECT_EQ(Detokenizer(tokenizer, Tokens{1}).push(7), "a");
  EXPECT_EQ(Detokenizer(tokenizer, Tokens{1, 7}).push(7), " a");
}

TEST(Detokenizer, CompletesACharacterThatThePromptBegan) {
  EXPECT_EQ(Detokenizer(load_json(kByteLevelJson), Tokens{0, 5}).push(6), "é");
}

TEST(Tokenizer, RemembersWordsOfAnyLength) {
  const Tokenizer tokenizer = load_json(edited(kByteLevelJson, R"([["a", "b"], ["Ġ", "ab"]])", "[]"));
  std::mt19937 random(0);
  std::vector<std::string> words(600, " ");
  for (size_t i = 0; i < words.size(); ++i) {
    while (words[i].size() < 2 + i / 2) words[i] += "ab"[random() % 8 / 7];  // so many differ in one letter
  }
  for (int round = 0; round < 30; ++round) {
    std::string text;
    for (int i = 0; i < 400; ++i) text += words[random() % words.size()];
    // New words fill the room for long ones, which is then emptied.
    for (int i = 0; i < 40'000; ++i) text += i % 200 == 0 ? ' ' : "ab"[random() % 2];
    Tokens expected;
    for (const char letter : text) expected.push_back(letter == ' ' ? 2 : letter - 'a');
    ASSERT_EQ(tokenizer.encode(text), expected);
  }
}

TEST(Tokenizer, EncodesFromManyThreadsAndOutgrowsItsCache) {
  const Tokenizer tokenizer = load_json(edited(kByteLevelJson, R"([["a", "b"], ["Ġ", "ab"]])", "[]"));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&tokenizer, seed] {
      std::mt19937 random(seed);
      for (int round = 0; round < 20; ++round) {
        // The vocabulary drops the other letters, so these 80,000 different words are all short enough to
        // cache.
        std::string text;
        Tokens expected;
        for (int i = 0; i < 20'000; ++i) {
          text += i % 5 == 0 ? ' ' : static_cast<char>('a' + random() % 26);
          if (text.back() <= 'b') expected.push_back(text.back() == ' ' ? 2 : text.back() - 'a');
        }
        ASSERT_EQ(tokenizer.encode(text), expected);
      }
    });
  }
}

}  // namespace
}  // namespace treadle::test
