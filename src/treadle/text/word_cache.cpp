#include <treadle/text/word_cache.hpp>

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <utility>

namespace treadle::text {

inline WordCache::Key WordCache::key_of(std::string_view piece, const char* readable_end) {
  static_assert(std::endian::native == std::endian::little);
  // Sixteen bytes read from here at offset 16 - n are a mask for n bytes.
  static constexpr uint64_t kOnesThenZeros[] = {UINT64_MAX, UINT64_MAX, 0, 0};

  // Reading past the piece and masking avoids a branch on its size, which no predictor could guess.
  const size_t size = std::min(piece.size(), kLongestKey + 1);
  Key bytes{}, mask{};
  if (readable_end - piece.data() >= std::ptrdiff_t{sizeof bytes}) {
    std::memcpy(&bytes, piece.data(), sizeof bytes);
  } else {
    std::memcpy(&bytes, piece.data(), size);
  }
  std::memcpy(&mask, reinterpret_cast<const char*>(kOnesThenZeros) + sizeof mask - size, sizeof mask);
  return {bytes.low & mask.low, (bytes.high & mask.high) | uint64_t{size} << 56};
}

/// Its last byte is one that `key_of` never gives, even for a piece that is too long.
inline WordCache::Key WordCache::spill_key_of(std::string_view piece, Key key) {
  if (piece.size() <= kLongestKey) return {key.low, key.high | uint64_t{1} << 63};
  return {std::hash<std::string_view>()(piece), uint64_t{0x20} << 56 | piece.size()};
}

/// The second factor is even, so that both keys of a short piece have the same home.
inline size_t WordCache::home_slot(Key key) {
  return (key.low * 0x9E3779B97F4A7C15 + key.high * 0xC2B2AE3D27D4EB4E) >> (64 - kSlotBits);
}

inline WordCache::Entry& WordCache::entry_for(Key key) {
  size_t slot = home_slot(key);
  while (entries_[slot].key != key && entries_[slot].key != Key{}) slot = (slot + 1) % kSlots;
  return entries_[slot];
}

/// Copies the whole entry and then advances by the true count, again without a branch.
inline Token* WordCache::copy_tokens(const Entry& entry, Token* out) {
  std::memcpy(out, entry.tokens.data(), sizeof entry.tokens);
  return out + std::min<uint32_t>(~entry.tokens.back(), kMostTokens);
}

/// Adds the tokens of a piece to the known ones, if it has been seen.
bool WordCache::search(std::string_view piece, Key key) {
  if (piece.size() > kLongestPiece) return false;
  if (const Entry& entry = entry_for(key); entry.key == key) {
    known_end_ = copy_tokens(entry, known_end_);
    return true;
  }
  key = spill_key_of(piece, key);
  const Entry& entry = entry_for(key);
  if (entry.key != key || spilled_bytes_.compare(entry.spill.first_byte, piece.size(), piece) != 0)
    return false;
  known_end_ = std::copy_n(spilled_tokens_.data() + entry.spill.first_token, entry.spill.tokens, known_end_);
  return true;
}

void WordCache::remember(std::string_view piece, Key key, std::span<const Token> tokens) {
  if (piece.size() > kLongestPiece) return;
  if (++count_ > kSlots / 2 || spilled_tokens_.size() > kMostSpilledTokens ||
      spilled_bytes_.size() > kMostSpilledBytes) {
    entries_.clear();
    spilled_tokens_.clear();
    spilled_bytes_.clear();
    count_ = 1;
  }
  if (piece.size() <= kLongestKey && tokens.size() <= kMostTokens) {
    Entry& entry = entry_for(key);
    entry = {key, {{0, 0, 0, ~static_cast<Token>(tokens.size())}}};
    for (size_t i = 0; i < tokens.size(); ++i) entry.tokens[i] = tokens[i];
    return;
  }
  key = spill_key_of(piece, key);
  entry_for(key) = {
      .key = key,
      .spill = {static_cast<uint32_t>(spilled_bytes_.size()), static_cast<uint32_t>(spilled_tokens_.size()),
                static_cast<uint32_t>(tokens.size())}};
  spilled_bytes_ += piece;
  spilled_tokens_.insert(spilled_tokens_.end(), tokens.begin(), tokens.end());
}

void WordCache::encode(Pieces pieces, std::vector<Token>& tokens) {
  Key keys[kMostPieces];
  const Entry* homes[kMostPieces];
  const char* readable_end = pieces.back().data() + pieces.back().size();
  for (size_t i = 0; i < pieces.size(); ++i) {
    keys[i] = key_of(pieces[i], readable_end);
    homes[i] = &entries_[home_slot(keys[i])];
    __builtin_prefetch(homes[i]);
  }

  Token* end = known_end_;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (homes[i]->key == keys[i]) [[likely]] {
      end = copy_tokens(*homes[i], end);
      continue;
    }
    known_end_ = end;
    if (!search(pieces[i], keys[i])) {
      new_pieces_[new_count_] = pieces[i];
      gaps_[new_count_++] = {keys[i], known_end_};
    }
    if (new_count_ == Merger::kMostWords || known_end_ > known_ + kMostWaitingTokens) flush(tokens);
    end = known_end_;
  }
  known_end_ = end;
  if (known_end_ > known_ + kMostWaitingTokens) flush(tokens);
}

void WordCache::flush(std::vector<Token>& tokens) {
  const Pieces pieces(new_pieces_, std::exchange(new_count_, 0));
  size_t bytes = 0;
  for (const std::string_view piece : pieces) bytes += piece.size();
  std::vector<Token> room(bytes);
  std::span<Token> words[Merger::kMostWords];
  for (size_t i = 0, taken = 0; i < pieces.size(); taken += pieces[i++].size())
    words[i] = std::span(room).subspan(taken, pieces[i].size());
  bpe_.encode(pieces, {words, pieces.size()});

  const Token* known = known_;
  for (size_t i = 0; i < pieces.size(); ++i) {
    tokens.insert(tokens.end(), known, gaps_[i].place);
    known = gaps_[i].place;
    tokens.insert(tokens.end(), words[i].begin(), words[i].end());
    remember(pieces[i], gaps_[i].key, words[i]);
  }
  tokens.insert<const Token*>(tokens.end(), known, std::exchange(known_end_, known_));
}

}  // namespace treadle::text
