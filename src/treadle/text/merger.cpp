#include <treadle/text/merger.hpp>

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <queue>
#include <utility>

#include <treadle/core/check.hpp>

namespace treadle::text {
namespace {

uint64_t pack(Token left, Token right) { return static_cast<uint64_t>(left) << kTokenBits | right; }

}  // namespace

Merger::Merger(std::span<const Merge> merges)
    : buckets_(std::bit_ceil(2 * merges.size() / kBucketSlots + 2)),
      hash_shift_(64 - std::countr_zero(buckets_.size())),
      first_ranks_(size_t{kFirstTokens} * kFirstTokens, kNoRank),
      merged_by_rank_(merges.size() + 1) {
  if (std::ranges::any_of(merges, &Merge::ties_with_previous))
    merged_by_slot_.resize(buckets_.size() * kBucketSlots);
  for (size_t position = 0, rank = 0; position < merges.size(); ++position) {
    const Merge& merge = merges[position];
    if (!merge.ties_with_previous) rank = position;
    const uint64_t pair = pack(merge.left, merge.right);
    const size_t slot = slot_of(pair);
    buckets_[slot / kBucketSlots].slots[slot % kBucketSlots] = pair << kRankBits | rank;
    if ((merge.left | merge.right) < kFirstTokens)
      first_ranks_[merge.left * kFirstTokens + merge.right] = rank;
    merged_by_rank_[rank] = rank == position || merged_by_rank_[rank] == merge.merged ? merge.merged : kTied;
    if (!merged_by_slot_.empty()) merged_by_slot_[slot] = merge.merged;
  }
}

inline size_t Merger::bucket_of(uint64_t pair) const {
  return pair * 0x9E3779B97F4A7C15 >> hash_shift_;  // Fibonacci hashing
}

size_t Merger::slot_of(uint64_t pair) const {
  for (size_t slot = bucket_of(pair) * kBucketSlots;;
       slot = (slot + 1) & (buckets_.size() * kBucketSlots - 1)) {
    const uint64_t entry = buckets_[slot / kBucketSlots].slots[slot % kBucketSlots];
    if (entry >> kRankBits == pair || entry == kFreeSlot) return slot;
  }
}

// Taking the pair out of each slot leaves the rank in its own, and something larger in the others. So a
// bucket is searched without a branch to mispredict.
inline Merger::Rank Merger::rank_of(Token left, Token right) const {
  const uint64_t pair = pack(left, right);
  uint64_t rank = kNoRank;
  for (size_t bucket = bucket_of(pair);; bucket = (bucket + 1) & (buckets_.size() - 1)) {
    for (const uint64_t slot : buckets_[bucket].slots) rank = std::min(rank, slot ^ pair << kRankBits);
    if (buckets_[bucket].slots.back() == kFreeSlot) return rank;
  }
}

inline Token Merger::merged_from(Token left, Token right, Rank rank) const {
  const Token merged = merged_by_rank_[rank];
  return merged != kTied ? merged : merged_by_slot_[slot_of(pack(left, right))];
}

/// A word so short that looking through every pair after each merge costs less than keeping a heap. A merge
/// has three stages, each of which fetches what the next will read.
///
/// Tokens stay where they are, from position 1 on; a bit for each says whether it is still there. Beyond each
/// end is a token that never merges, so that the ends need no branch.
class Merger::ShortWord {
 public:
  static constexpr size_t kLongest = 62;

  void start(const Merger& merger, std::span<Token>& word) {
    word_ = &word;
    count_ = static_cast<int>(word.size());
    present_ = (uint64_t{4} << count_) - 1;
    tokens_[0] = tokens_[count_ + 1] = 0;
    tokens_[1] = word[0];
    for (int i = 1; i < count_; ++i) {
      tokens_[i + 1] = word[i];
      const Token left = word[i - 1], right = word[i];
      set_pair(i, (left | right) < kFirstTokens ? merger.first_ranks_[left * kFirstTokens + right]
                                                : merger.rank_of(left, right));
    }
    std::fill_n(pairs_ + count_, kRun, kNoPair);
  }

  /// False if no pair is left.
  bool choose(const Merger& merger) {
    // Positive floats are in the order of their bits, and every vector unit finds their minimum.
    using Four = float __attribute__((vector_size(16)));
    const auto least = [](auto a, auto b) { return a < b ? a : b; };
    Four best = Four{} + std::bit_cast<float>(kNoPair);
    for (const uint32_t* run = pairs_ + 1; run < pairs_ + count_; run += kRun) {
      const auto four = [run](int first) {
        Four pairs;
        std::memcpy(&pairs, run + first, sizeof pairs);
        return pairs;
      };
      best = least(best, least(least(four(0), four(4)), least(four(8), four(12))));
    }
    const auto pair = std::bit_cast<uint32_t>(least(least(best[0], best[1]), least(best[2], best[3])));
    rank_ = pair >> kPositionBits & kNoRank;
    chosen_ = static_cast<int>(pair % (1 << kPositionBits));
    __builtin_prefetch(&merger.merged_by_rank_[std::min<size_t>(rank_, merger.merged_by_rank_.size() - 1)]);
    return rank_ != kNoRank;
  }

  void join(const Merger& merger) {
    const int right = chosen_ + 1 + std::countr_zero(present_ >> (chosen_ + 1));
    const Token merged = tokens_[chosen_] = merger.merged_from(tokens_[chosen_], tokens_[right], rank_);
    present_ ^= uint64_t{1} << right;
    pairs_[right] = kNoPair;
    before_ = 63 - std::countl_zero(present_ & ((uint64_t{1} << chosen_) - 1));
    after_ = right + std::countr_zero(present_ >> right);
    __builtin_prefetch(&merger.buckets_[merger.bucket_of(pack(tokens_[before_], merged))]);
    __builtin_prefetch(&merger.buckets_[merger.bucket_of(pack(merged, tokens_[after_]))]);
  }

  void rate_new_pairs(const Merger& merger) {
    rate(merger, before_, chosen_);
    rate(merger, chosen_, after_);
  }

  void finish() const {
    size_t kept = 0;
    for (uint64_t left = present_ >> 1 ^ uint64_t{1} << count_; left != 0; left &= left - 1)
      (*word_)[kept++] = tokens_[1 + std::countr_zero(left)];
    *word_ = word_->first(kept);
  }

 private:
  // A pair is its rank above its position, so that one minimum finds the leftmost best.
  static constexpr int kPositionBits = 6;
  static constexpr uint32_t kNormal = 1 << 30;  // as a float
  static constexpr uint32_t kNoPair = kNormal | kNoRank << kPositionBits;
  static constexpr int kRun = 16;

  void rate(const Merger& merger, int left, int right) {
    const Rank if_outside = kNoRank & -static_cast<Rank>(right > count_);
    set_pair(left, merger.rank_of(tokens_[left], tokens_[right]) | if_outside);
  }

  void set_pair(int left, Rank rank) { pairs_[left] = kNormal | rank << kPositionBits | left; }

  std::span<Token>* word_;
  uint64_t present_;
  int count_;
  Rank rank_;
  int before_, chosen_, after_;
  Token tokens_[kLongest + 2];
  uint32_t pairs_[kLongest + kRun];
};

// One word's merges are a chain of cache misses, so the words go through each stage together.
void Merger::merge(std::span<std::span<Token>> words) const {
  ShortWord started[kMostWords];
  ShortWord* merging[kMostWords];
  size_t count = 0;
  for (std::span<Token>& word : words) {
    if (word.size() > ShortWord::kLongest) {
      word = word.first(merge_with_heap(word));
    } else if (word.size() > 1) {
      merging[count] = &started[count];
      started[count++].start(*this, word);
    }
  }
  for (size_t left = count; left > 0;) {
    for (ShortWord* word : std::span(merging, std::exchange(left, 0))) {
      merging[left] = word;
      left += word->choose(*this) ? 1 : 0;
    }
    for (ShortWord* word : std::span(merging, left)) word->join(*this);
    for (ShortWord* word : std::span(merging, left)) word->rate_new_pairs(*this);
  }
  for (const ShortWord& word : std::span(started, count)) word.finish();
}

size_t Merger::merge_with_heap(std::span<Token> tokens) const {
  constexpr uint32_t kNone = UINT32_MAX;
  TREADLE_CHECK(tokens.size() < kNone, "the text has a word of {} symbols; cut it into shorter parts",
                tokens.size());
  struct Link {
    uint32_t previous, next;
    Rank rank;  // of this token and the next
  };
  std::vector<Link> links(tokens.size());
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> pairs;  // rank above position
  const auto rate = [&](uint32_t left) {
    Link& link = links[left];
    link.rank = link.next == kNone ? kNoRank : rank_of(tokens[left], tokens[link.next]);
    if (link.rank != kNoRank) pairs.push(uint64_t{link.rank} << 32 | left);
  };
  for (uint32_t i = 0; i < links.size(); ++i) {
    links[i] = {.previous = i > 0 ? i - 1 : kNone, .next = i + 1 < links.size() ? i + 1 : kNone};
    rate(i);
  }

  while (!pairs.empty()) {
    const Rank rank = pairs.top() >> 32;
    const auto left = static_cast<uint32_t>(pairs.top());
    pairs.pop();
    Link& link = links[left];
    if (link.rank != rank) continue;  // one of the two has merged since

    tokens[left] = merged_from(tokens[left], tokens[link.next], rank);
    links[link.next].rank = kNoRank;
    link.next = links[link.next].next;
    if (link.next != kNone) links[link.next].previous = left;
    if (link.previous != kNone) rate(link.previous);
    rate(left);
  }

  size_t count = 0;
  for (uint32_t i = 0; i != kNone; i = links[i].next) tokens[count++] = tokens[i];
  return count;
}

}  // namespace treadle::text
