// The heart of byte-pair encoding: merging neighbouring tokens in order of rank.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <treadle/text/spec.hpp>
#include <treadle/text/table.hpp>

namespace treadle::text {

class Merger {
 public:
  static constexpr int kRankBits = 64 - 2 * kTokenBits;  // a pair and its rank fill one word
  static constexpr size_t kMaxMerges = (size_t{1} << kRankBits) - 1;

  /// A merge's rank is its position, or that of the one it ties with. Of two merges of one pair, the later
  /// counts.
  explicit Merger(std::span<const Merge> merges);

  /// In each word, merges the pair of lowest rank, the leftmost on a tie, until no pair has one. Works in
  /// place, and shortens the words to what is left. Several words take much less time together than in turn.
  static constexpr size_t kMostWords = 32;
  void merge(std::span<std::span<Token>> words) const;

 private:
  using Rank = uint32_t;
  static constexpr Rank kNoRank = kMaxMerges;
  static constexpr uint64_t kFreeSlot = UINT64_MAX;  // its rank bits read as kNoRank

  static constexpr size_t kBucketSlots = 4;
  static constexpr Token kTied = -1;
  static constexpr Token kFirstTokens = 256;  // which in most vocabularies are the bytes that words start as

  /// Fills from the front, and then spills into the next.
  struct alignas(32) Bucket {
    std::array<uint64_t, kBucketSlots> slots = {kFreeSlot, kFreeSlot, kFreeSlot,
                                                kFreeSlot};  // left, right and rank
  };

  class ShortWord;

  size_t bucket_of(uint64_t pair) const;
  size_t slot_of(uint64_t pair) const;
  Rank rank_of(Token left, Token right) const;
  Token merged_from(Token left, Token right, Rank rank) const;
  size_t merge_with_heap(std::span<Token> tokens) const;

  Table<Bucket> buckets_;  // at most half full
  int hash_shift_;
  std::vector<Rank> first_ranks_;      // of each pair of the first tokens, without hashing
  std::vector<Token> merged_by_rank_;  // or kTied, where one rank has several results
  std::vector<Token> merged_by_slot_;  // only if any has
};

}  // namespace treadle::text
