#include <treadle/train/corpus.hpp>

#include <algorithm>
#include <cctype>

#include <treadle/core/check.hpp>
#include <treadle/core/parallel.hpp>
#include <treadle/formats/hub/names.hpp>
#include <treadle/text/utf8.hpp>

namespace treadle::training {
namespace {

namespace fs = std::filesystem;

constexpr size_t kPieceBytes = 1 << 20;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kBlanks = " \t\r\n";
constexpr std::string_view kNotText = "it is not UTF-8 text, or holds a NUL byte; save the file as UTF-8";

std::string_view without_mark(std::string_view text) {
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

bool is_blank(std::string_view text) { return text.find_first_not_of(kBlanks) == text.npos; }

/// Zeros are valid, but give away UTF-16.
bool is_utf8_text(std::string_view line) {
  return !text::find_invalid_utf8(line) && line.find('\0') == line.npos;
}

/// Removes the first line, and whichever of the three line endings it has.
std::string_view take_line(std::string_view& text) {
  const std::string_view line(text.begin(),
                              std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; }));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  return line;
}

/// Where to end a piece of about kPieceBytes: if possible after a word, where every tokenizer splits anyway.
size_t piece_length(std::string_view text) {
  if (text.size() <= kPieceBytes) return text.size();
  const auto byte = [&](size_t at) { return static_cast<unsigned char>(text[at]); };
  for (size_t end = kPieceBytes; end > kPieceBytes / 2; --end) {
    if (byte(end - 1) < 0x80 && std::isalpha(byte(end - 1)) != 0 && is_blank(text.substr(end, 1))) return end;
  }
  size_t end = kPieceBytes;
  while (end > kPieceBytes - 3 && ((byte(end) & 0xC0) == 0x80 || byte(end - 1) == '\r')) --end;
  return end;
}

class FileReader {
 public:
  FileReader(const fs::path& file, const Encoding& encoding, const PackOptions& options, RowWriter& rows)
      : file_(file), mapping_(file), encoding_(encoding), options_(options), rows_(rows) {}

  void read() {
    skip_blank_lines();
    TREADLE_CHECK(!rest_.empty(), "{} is empty", file_.string());
    holds_records() ? read_records() : read_text();
  }

 private:
  struct Record {
    int64_t line;
    std::string_view text;
    std::vector<Document> documents;
    std::string problem;
  };

  [[noreturn]] void refuse(int64_t line, std::string_view problem) const {
    fail<ValueError>("{}, line {}: {}", file_.string(), line, problem);
  }

  void skip_blank_lines() {
    for (std::string_view after = rest_; !after.empty() && is_blank(take_line(after)); ++line_) rest_ = after;
  }

  bool holds_records() const {
    const std::string extension = hub::lower_case(file_.extension().string());
    if (extension == ".csv" || extension == ".tsv" || extension == ".parquet" || extension == ".gz") {
      fail<ValueError>("{} files are not supported; write {} as JSON Lines or plain text", extension,
                       file_.string());
    }
    if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
    return extension != ".txt" && rest_.starts_with("{\"");
  }

  void read_text() {
    rest_ = rest_.substr(0, rest_.find_last_not_of(kBlanks) + 1);
    for (bool is_first = true; !rest_.empty(); is_first = false) {
      const std::string piece = take_piece();
      std::vector<Token> tokens = encode_piece(piece, is_first);
      if (rest_.empty()) encoding_.close(tokens);
      try {
        encoding_.check(tokens);
      } catch (const Error& error) {
        fail<ValueError>("{}: {}", file_.string(), error.what());
      }
      is_first ? rows_.add({std::move(tokens)}) : rows_.continue_text(tokens);
      end_piece();
    }
  }

  /// With Unix line endings.
  std::string take_piece() {
    std::string_view lines = rest_.substr(0, piece_length(rest_));
    rest_.remove_prefix(lines.size());
    std::string piece;
    while (!lines.empty()) {
      const size_t before = lines.size();
      const std::string_view line = take_line(lines);
      if (!is_utf8_text(line)) refuse(line_, kNotText);
      piece += line;
      if (line.size() == before) break;
      piece += '\n';
      ++line_;
    }
    return piece;
  }

  std::vector<Token> encode_piece(const std::string& piece, bool is_first) const {
    const auto encode = [&](const std::string& text) {
      return encoding_.tokenizer.encode(text, {.add_special_tokens = false});
    };
    // Some tokenizers start a text with a space, so a later piece is put behind a word, as it was in the
    // file.
    const std::string lead = !is_first && is_blank(piece.substr(0, 1)) ? "a" : "";
    std::vector<Token> tokens = encode(lead + piece);
    tokens.erase(tokens.begin(), tokens.begin() + std::ssize(encode(lead)));
    if (is_first && encoding_.bos()) tokens.insert(tokens.begin(), *encoding_.bos());
    return tokens;
  }

  void read_records() {
    if (rest_.starts_with('['))
      refuse(line_,
             "it starts a JSON list, but JSON Lines has one object on each line and nothing around them");
    while (!rest_.empty()) {
      std::vector<Record> records;
      for (const char* start = rest_.data(); !rest_.empty() && size_t(rest_.data() - start) < kPieceBytes;) {
        const std::string_view text = without_mark(take_line(rest_));  // files get joined, marks and all
        if (!is_blank(text)) records.push_back({line_, text});
        ++line_;
      }
      parallel_for(std::ssize(records), 1, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) encode(records[i]);
      });
      for (const Record& record : records) {
        if (!record.problem.empty()) refuse(record.line, record.problem);
        for (const Document& document : record.documents) rows_.add(document);
      }
      end_piece();
    }
  }

  /// Keeps any error, so that the first in the file is reported whichever thread meets one first.
  void encode(Record& record) const {
    try {
      TREADLE_CHECK(is_utf8_text(record.text), "{}", kNotText);
      record.documents = encode_record(record.text, encoding_);
      std::erase_if(record.documents, [&](Document& document) { return !fit(document); });
    } catch (const Error& error) {
      record.problem = error.what();
    }
  }

  /// Whether it still has anything to learn.
  bool fit(Document& document) const {
    encoding_.check(document.tokens);
    if (document.learned.empty()) return document.tokens.size() > 1;
    if (const int64_t most = options_.context + 1; std::ssize(document.tokens) > most) {
      TREADLE_CHECK(
          options_.truncate,
          "it needs a context of {} tokens, not {}; raise --context, or pass --truncate to cut it off",
          document.tokens.size() - 1, options_.context);
      document.tokens.resize(most);
      document.learned.resize(most);
    }
    return std::find(document.learned.begin() + 1, document.learned.end(), true) != document.learned.end();
  }

  void end_piece() const {
    mapping_.drop_resident_pages();
    options_.between_pieces();
  }

  const fs::path& file_;
  const platform::MappedFile mapping_;
  const Encoding& encoding_;
  const PackOptions& options_;
  RowWriter& rows_;
  std::string_view rest_ = without_mark(mapping_.bytes());
  int64_t line_ = 1;  // on which the rest starts
};

}  // namespace

void pack_files(std::span<const fs::path> files, const Encoding& encoding, const PackOptions& options,
                const fs::path& rows_file) {
  RowWriter rows(rows_file, options.context, encoding.bos());
  for (const fs::path& file : files) FileReader(file, encoding, options, rows).read();
  if (rows.finish() == 0) fail<ValueError>("{} holds nothing to learn from", files.front().string());
}

}  // namespace treadle::training
