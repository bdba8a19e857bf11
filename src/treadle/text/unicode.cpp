#include <treadle/text/unicode.hpp>

#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include <treadle/text/utf8.hpp>

namespace treadle::text {
namespace {

struct CodeRange {
  char32_t first, last;
};

// The letters, marks and numbers that utf8proc's Unicode 17 has and Unicode 16 lacks.
constexpr CodeRange kNewInUnicode17[] = {
    {0x088F, 0x088F},   {0x0C5C, 0x0C5C},   {0x0CDC, 0x0CDC},   {0x1ACF, 0x1AEB},   {0xA7CE, 0xA7CF},
    {0xA7D2, 0xA7D2},   {0xA7D4, 0xA7D4},   {0xA7F1, 0xA7F1},   {0x10940, 0x10959}, {0x10EC5, 0x10EC7},
    {0x10EFA, 0x10EFB}, {0x11B60, 0x11B67}, {0x11DB0, 0x11DE9}, {0x16EA0, 0x16ED3}, {0x16FF2, 0x16FF6},
    {0x187F8, 0x187FF}, {0x18D09, 0x18DF2}, {0x1E6C0, 0x1E6FF}, {0x2B73A, 0x2B73F}, {0x2CEA2, 0x2CEAD},
    {0x323B0, 0x33479}};

// The word characters that no general category picks out: joiners, and letters in circles and squares.
constexpr CodeRange kOtherWordCharacters[] = {
    {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};

bool contains(std::span<const CodeRange> sorted_ranges, char32_t code) {
  const auto range = std::ranges::lower_bound(sorted_ranges, code, {}, &CodeRange::last);
  return range != sorted_ranges.end() && range->first <= code;
}

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Sorts by combining class; marks of one class keep their order.
void order_marks(std::span<int32_t> marks) {
  std::multimap<int, int32_t> by_class;
  for (const int32_t mark : marks) by_class.emplace(combining_class(mark), mark);
  std::ranges::transform(by_class, marks.begin(), [](const auto& entry) { return entry.second; });
}

// utf8proc_map would do all this, but takes quadratic time to order a long run of marks.
void append_nfc(std::string& out, std::string_view text, std::vector<int32_t>& codes) {
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the enumerators are flags
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  codes.clear();
  for (size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    int32_t parts[4];  // the longest canonical decomposition
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(character.code), parts, std::size(parts),
                                               kOptions, nullptr);
    codes.insert(codes.end(), parts, parts + count);
    at += character.size;
  }
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if(run, codes.end(), combining_class);
    const auto run_end = std::find_if_not(run, codes.end(), combining_class);
    if (run_end - run > 1) order_marks({run, run_end});
    run = run_end;
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), kOptions));
  for (const int32_t code : codes) append_utf8(out, code);
}

}  // namespace

CharacterClass classify(char32_t code) {
  using enum CharacterClass;
  if (code >= 0x4E00 && code <= 0x9FFF) return Letter;  // the common ideographs, without a search
  switch (category_of(code)) {
    case UTF8PROC_CATEGORY_LU:
    case UTF8PROC_CATEGORY_LL:
    case UTF8PROC_CATEGORY_LT:
    case UTF8PROC_CATEGORY_LM:
    case UTF8PROC_CATEGORY_LO: return contains(kNewInUnicode17, code) ? Other : Letter;
    case UTF8PROC_CATEGORY_ND:
    case UTF8PROC_CATEGORY_NL:
    case UTF8PROC_CATEGORY_NO: return contains(kNewInUnicode17, code) ? Other : Number;
    case UTF8PROC_CATEGORY_ZS:
    case UTF8PROC_CATEGORY_ZL:
    case UTF8PROC_CATEGORY_ZP: return Space;
    default: return (code >= '\t' && code <= '\r') || code == 0x85 ? Space : Other;
  }
}

bool is_numeral(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

bool is_word_character(char32_t code) {
  if (contains(kNewInUnicode17, code)) return false;
  const utf8proc_category_t category = category_of(code);
  // utf8proc numbers the letters, the marks, Nd and Nl in a row.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || contains(kOtherWordCharacters, code);
}

int display_width(char32_t code) { return utf8proc_charwidth(static_cast<int32_t>(code)); }

std::string to_nfc(std::string_view text) {
  // ASCII is already normal and never joins what precedes it, so only the stretches between need work.
  const auto is_ascii = [](char byte) { return (byte & 0x80) == 0; };
  std::string out;
  out.reserve(text.size());
  std::vector<int32_t> codes;
  for (auto done = text.begin(); done != text.end();) {
    auto start = std::find_if_not(done, text.end(), is_ascii);
    const auto end = std::find_if(start, text.end(), is_ascii);
    if (start != done) --start;  // a mark may join the letter before it
    out.append(done, start);
    append_nfc(out, {start, end}, codes);
    done = end;
  }
  return out;
}

}  // namespace treadle::text
