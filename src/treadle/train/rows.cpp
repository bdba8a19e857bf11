#include <treadle/train/rows.hpp>

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include <treadle/core/check.hpp>

namespace treadle::training {
namespace {

constexpr uint32_t kStartsDocument = 1U << 31;
constexpr uint32_t kIsTarget = 1U << 30;
constexpr uint32_t kTokenBits = kIsTarget - 1;

constexpr size_t kMaxUnfilledRows = 256;

}  // namespace

RowWriter::RowWriter(const std::filesystem::path& file, int64_t context, std::optional<Token> bos)
    : file_(file), out_(file, std::ios::binary), width_(context + 1), bos_(bos) {
  check_written();
}

void RowWriter::add(const Document& document) {
  const std::span tokens(document.tokens);
  if (document.learned.empty()) {
    if (text_.size() == width_) write(text_);
    text_.push_back(tokens.front() | kStartsDocument);
    return continue_text(tokens.subspan(1));
  }
  Row& row = row_with_room(tokens.size());
  row.push_back(tokens.front() | kStartsDocument);
  for (size_t i = 1; i < tokens.size(); ++i) row.push_back(tokens[i] | (document.learned[i] ? kIsTarget : 0));
}

void RowWriter::continue_text(std::span<const Token> tokens) {
  for (const Token token : tokens) {
    if (text_.size() == width_) {
      // The last token was only a target, so the next row starts with it.
      const uint32_t last = text_.back();
      write(text_);
      if (bos_ && (last & kStartsDocument) == 0) text_.push_back(*bos_);
      text_.push_back(last & kTokenBits);
      text_.front() |= kStartsDocument;
    }
    text_.push_back(token | kIsTarget);
  }
}

/// The fullest of the recent rows that has the room, or else a new one.
RowWriter::Row& RowWriter::row_with_room(size_t words) {
  Row* best = nullptr;
  for (Row& row : unfilled_) {
    if (row.size() + words <= width_ && (best == nullptr || row.size() > best->size())) best = &row;
  }
  if (best != nullptr) return *best;
  if (unfilled_.size() < kMaxUnfilledRows) return unfilled_.emplace_back();
  Row& fullest = *std::ranges::max_element(unfilled_, {}, &Row::size);
  write(fullest);
  return fullest;
}

/// Leaves the row empty. Rows with nothing to learn from are dropped.
void RowWriter::write(Row& row) {
  if (std::ranges::any_of(row, [](uint32_t word) { return (word & kIsTarget) != 0; })) {
    row.push_back(kStartsDocument);  // padding is a document without targets
    row.resize(width_);
    const size_t bytes = width_ * sizeof(uint32_t);
    checksum_ = crc32_z(checksum_, reinterpret_cast<const Bytef*>(row.data()), bytes);
    out_.write(reinterpret_cast<const char*>(row.data()), static_cast<std::streamsize>(bytes));
    check_written();
    ++count_;
  }
  row.clear();
}

int64_t RowWriter::finish() {
  write(text_);
  for (Row& row : unfilled_) write(row);
  out_.write(reinterpret_cast<const char*>(&checksum_), sizeof checksum_);
  out_.close();
  check_written();
  return count_;
}

void RowWriter::check_written() const {
  TREADLE_CHECK(out_.good(), "cannot write {}: {}", file_.string(), std::generic_category().message(errno));
}

Rows::Rows(const std::filesystem::path& file, int64_t context)
    : file_(file),
      words_(reinterpret_cast<const uint32_t*>(file_.data()), file_.bytes().size() / sizeof(uint32_t)),
      width_(context + 1) {}

int64_t Rows::target_count(int64_t row) const {
  return std::ranges::count_if(words_of(row), [](uint32_t word) { return (word & kIsTarget) != 0; });
}

TrainingBatch Rows::batch(std::span<const int64_t> rows) const {
  TrainingBatch batch;
  for (const int64_t row : rows) {
    const std::span<const uint32_t> words = words_of(row);
    for (int64_t i = 0; i + 1 < width_; ++i) {
      const auto index = static_cast<int32_t>(batch.tokens.size());
      if ((words[i] & kStartsDocument) != 0) batch.document_starts.push_back(index);
      batch.tokens.push_back(static_cast<Token>(words[i] & kTokenBits));
      batch.positions.push_back(index - batch.document_starts.back());
      batch.targets.push_back((words[i + 1] & kIsTarget) != 0 ? static_cast<Token>(words[i + 1] & kTokenBits)
                                                              : TrainingBatch::kIgnored);
    }
  }
  batch.document_starts.push_back(static_cast<int32_t>(batch.tokens.size()));
  file_.drop_resident_pages();
  return batch;
}

}  // namespace treadle::training
