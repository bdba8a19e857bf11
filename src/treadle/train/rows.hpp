// Documents packed into rows of equal length, in a file, so that there may be more than memory holds.
//
// A row is context + 1 words, since its last token is only a target. A word is a token and two flags. After
// the rows comes their checksum.
#pragma once

#include <fstream>
#include <span>

#include <treadle/core/platform.hpp>
#include <treadle/models/trainable.hpp>
#include <treadle/text/token.hpp>

namespace treadle::training {

struct Document {
  std::vector<Token> tokens;
  std::vector<bool> learned;  // which tokens are targets; empty for running text, where all are
};

class RowWriter {
 public:
  /// `bos` starts each further row of a text, for models that expect one.
  RowWriter(const std::filesystem::path& file, int64_t context, std::optional<Token> bos);

  /// Text is cut wherever a row ends. Any other document stays whole, and must fit a row.
  void add(const Document& document);

  /// More of the last text.
  void continue_text(std::span<const Token> tokens);

  /// Returns how many rows there are.
  int64_t finish();

 private:
  using Row = std::vector<uint32_t>;

  Row& row_with_room(size_t words);
  void write(Row& row);
  void check_written() const;

  std::filesystem::path file_;
  std::ofstream out_;
  size_t width_;
  std::optional<Token> bos_;
  Row text_;
  std::vector<Row> unfilled_;
  int64_t count_ = 0;
  uint32_t checksum_ = 0;
};

class Rows {
 public:
  Rows(const std::filesystem::path& file, int64_t context);

  int64_t count() const { return std::ssize(words_) / width_; }
  uint32_t checksum() const { return words_.back(); }

  int64_t target_count(int64_t row) const;
  TrainingBatch batch(std::span<const int64_t> rows) const;

 private:
  std::span<const uint32_t> words_of(int64_t row) const { return words_.subspan(row * width_, width_); }

  platform::MappedFile file_;
  std::span<const uint32_t> words_;
  int64_t width_;
};

}  // namespace treadle::training
