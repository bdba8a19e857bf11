// The byte-pair model: from one piece of text to its tokens.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include <treadle/text/merger.hpp>
#include <treadle/text/spec.hpp>
#include <treadle/text/splitter.hpp>

namespace treadle::text {

class Bpe {
 public:
  /// `spec` must outlive this.
  explicit Bpe(const BpeSpec& spec);

  /// Finds the tokens of up to Merger::kMostWords pieces of well-formed text. Each word comes with room for a
  /// token for each byte of its piece, and is shortened to its tokens.
  void encode(Pieces pieces, std::span<std::span<Token>> words) const;

  /// Cuts a piece wherever no merge can reach across, which changes none of its tokens. SentencePiece has no
  /// split rule, and without this its whole text would be one word that no cache could hold.
  void split_words(std::string_view piece, const PieceSink& sink) const;
  bool can_split_words() const { return !joins_.empty(); }

 private:
  std::optional<Token> find_symbol(std::string_view symbol) const;
  Token* write_symbols(std::string_view piece, Token* out) const;
  bool write_fallback(std::string_view symbol, Token*& out) const;
  void find_joins();

  const BpeSpec& spec_;
  Merger merger_;
  std::array<std::optional<Token>, 256> one_byte_symbols_;
  std::array<std::optional<Token>, 256> fallbacks_;
  // [a][b]: whether any merge joins a token that ends in byte a to one that starts with byte b.
  std::vector<std::array<bool, 256>> joins_;
};

}  // namespace treadle::text
