// Remembers the tokens of pieces. Most of any text is a few thousand words, so few pieces need merging.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <treadle/text/bpe.hpp>
#include <treadle/text/splitter.hpp>
#include <treadle/text/table.hpp>

namespace treadle::text {

/// Serves one thread at a time.
class WordCache {
 public:
  /// `bpe` must outlive this.
  explicit WordCache(const Bpe& bpe) : bpe_(bpe) {}

  /// Appends what the model gives for each piece, by the next `flush` at the latest; the text must last until
  /// then. New pieces wait, to be merged together.
  void encode(Pieces pieces, std::vector<Token>& tokens);
  void flush(std::vector<Token>& tokens);

 private:
  static constexpr size_t kLongestKey = 15;
  static constexpr size_t kMostTokens = 4;
  static constexpr size_t kLongestPiece = 256;  // longer ones seldom come again
  static constexpr size_t kMostSpilledTokens = size_t{1} << 19;
  static constexpr size_t kMostSpilledBytes = size_t{1} << 21;
  static constexpr int kSlotBits = 16;  // 2 MiB: one huge page
  static constexpr size_t kSlots = size_t{1} << kSlotBits;
  static constexpr size_t kMostWaitingTokens = 2048;

  /// A piece's bytes, padded with zeros, and then its size. All zeros marks a free slot.
  struct Key {
    uint64_t low, high;
    bool operator==(const Key& other) const { return ((low ^ other.low) | (high ^ other.high)) == 0; }
  };

  /// Where a piece lies that has too many bytes or tokens for an entry.
  struct Spill {
    uint32_t first_byte, first_token, tokens;
  };

  struct alignas(32) Entry {
    Key key;
    union {
      std::array<Token, kMostTokens> tokens;  // if fewer, the last is the complement of their number
      Spill spill;
    };
  };

  static Key key_of(std::string_view piece, const char* readable_end);
  static Key spill_key_of(std::string_view piece, Key key);
  static size_t home_slot(Key key);
  static Token* copy_tokens(const Entry& entry, Token* out);
  Entry& entry_for(Key key);
  bool search(std::string_view piece, Key key);
  void remember(std::string_view piece, Key key, std::span<const Token> tokens);

  const Bpe& bpe_;
  Table<Entry> entries_{kSlots};  // open addressing; emptied when half full
  size_t count_ = 0;
  std::string spilled_bytes_;
  std::vector<Token> spilled_tokens_;

  // Since the last flush: the tokens of known pieces, and the new pieces that belong among them.
  struct Gap {
    Key key;
    const Token* place;
  };
  Token known_[kMostWaitingTokens + kMostPieces * kMostTokens + kLongestPiece];
  Token* known_end_ = known_;
  std::string_view new_pieces_[Merger::kMostWords];
  Gap gaps_[Merger::kMostWords];
  size_t new_count_ = 0;
};

}  // namespace treadle::text
