#include <treadle/text/bpe.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include <treadle/text/spelling.hpp>
#include <treadle/text/utf8.hpp>

namespace treadle::text {

Bpe::Bpe(const BpeSpec& spec) : spec_(spec), merger_(spec.merges) {
  for (int value = 0; value < 256; ++value) {
    const std::string byte(1, static_cast<char>(value));
    one_byte_symbols_[value] = spec.vocabulary.find(spec.byte_level ? spell_bytes(byte) : byte);
    if (spec.byte_fallback) fallbacks_[value] = spec.vocabulary.find(spell_fallback(byte[0]));
  }
  if (!spec.byte_level && !spec.ignore_merges) find_joins();
}

void Bpe::encode(Pieces pieces, std::span<std::span<Token>> words) const {
  for (size_t i = 0; i < pieces.size(); ++i)
    words[i] = {words[i].data(), write_symbols(pieces[i], words[i].data())};
  merger_.merge(words);
}

inline std::optional<Token> Bpe::find_symbol(std::string_view symbol) const {
  return symbol.size() == 1 ? one_byte_symbols_[static_cast<uint8_t>(symbol[0])]
                            : spec_.vocabulary.find(symbol);
}

Token* Bpe::write_symbols(std::string_view piece, Token* out) const {
  if (spec_.ignore_merges) {
    const auto whole =
        spec_.byte_level ? spec_.vocabulary.find(spell_bytes(piece)) : spec_.vocabulary.find(piece);
    if (whole) return std::fill_n(out, 1, *whole);
  }
  bool after_unknown = false;
  while (!piece.empty()) {
    const std::string_view symbol = piece.substr(0, spec_.byte_level ? 1 : character_at(piece, 0).size);
    piece.remove_prefix(symbol.size());
    const std::optional<Token> token = find_symbol(symbol);
    if (token) *out++ = *token;
    const bool unknown = !token && !write_fallback(symbol, out);
    if (unknown && spec_.unknown && !(after_unknown && spec_.fuse_unknown)) *out++ = *spec_.unknown;
    after_unknown = unknown;
  }
  return out;
}

bool Bpe::write_fallback(std::string_view symbol, Token*& out) const {
  if (!std::ranges::all_of(symbol, [&](uint8_t byte) { return fallbacks_[byte].has_value(); })) return false;
  for (const uint8_t byte : symbol) *out++ = *fallbacks_[byte];
  return true;
}

// Only if every symbol is a character or an inert fallback byte do the spellings tell which neighbours can
// merge.
void Bpe::find_joins() {
  for (int byte = 0; byte < 256; ++byte) {
    if (!fallbacks_[byte] && !one_byte_symbols_[byte]) return;
  }
  std::vector<std::array<bool, 256>> joins(256);
  for (auto& row : joins) std::fill(&row[0x80], &row[0xC0], true);  // a character is never cut
  for (const Merge& merge : spec_.merges) {
    const std::string_view left = *spec_.vocabulary.spelling(merge.left);
    const std::string_view right = *spec_.vocabulary.spelling(merge.right);
    if (left.empty() || right.empty() || unspell_fallback(left) || unspell_fallback(right)) return;
    joins[static_cast<uint8_t>(left.back())][static_cast<uint8_t>(right.front())] = true;
  }
  joins_ = std::move(joins);
}

void Bpe::split_words(std::string_view piece, const PieceSink& sink) const {
  PieceBatcher batcher(sink);
  size_t word_start = 0;
  for (size_t at = 1; at < piece.size(); ++at) {
    if (joins_[static_cast<uint8_t>(piece[at - 1])][static_cast<uint8_t>(piece[at])]) continue;
    batcher.add(piece.substr(word_start, at - word_start));
    word_start = at;
  }
  batcher.add(piece.substr(word_start));
  batcher.flush();
}

}  // namespace treadle::text
