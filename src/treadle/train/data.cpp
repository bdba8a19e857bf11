#include <treadle/train/data.hpp>

#include <algorithm>
#include <cmath>

#include <treadle/core/check.hpp>
#include <treadle/train/shuffle.hpp>

namespace treadle::training {
namespace {

int64_t rows_to_hold_out(int64_t rows, std::optional<double> share) {
  constexpr int64_t kFewestToSplit = 10, kOneIn = 50, kMostByDefault = 512;
  if (!share) return rows < kFewestToSplit ? 0 : std::clamp<int64_t>(rows / kOneIn, 1, kMostByDefault);
  if (*share == 0) return 0;
  const int64_t count = std::max<int64_t>(std::llround(*share * static_cast<double>(rows)), 1);
  if (count >= rows) {
    fail<ValueError>("the data fills {} rows, which is too few to hold out {} of; pass --validation 0", rows,
                     *share);
  }
  return count;
}

}  // namespace

TrainingData::TrainingData(std::shared_ptr<const Rows> rows, std::shared_ptr<const Rows> validation,
                           std::optional<double> share, uint64_t seed)
    : rows_(std::move(rows)),
      validation_(std::move(validation)),
      held_out_(validation_ ? 0 : rows_to_hold_out(rows_->count(), share)),
      seed_(seed) {}

std::string TrainingData::fingerprint() const {
  return fmt::format("{} rows less {} held out, checksum {:08x}", rows_->count(), held_out_,
                     rows_->checksum());
}

/// The rows in a fixed shuffle, of which the first are held out.
int64_t TrainingData::split_row(int64_t index) const {
  constexpr uint64_t kSplitSeed = 0x73706C6974;
  return shuffled(index, rows_->count(), kSplitSeed, 0);
}

int64_t TrainingData::row_at(int64_t position) const {
  const int64_t count = training_rows();
  return split_row(held_out_ + shuffled(position % count, count, seed_, position / count));
}

TrainingBatch TrainingData::training_batch(int64_t position, int64_t rows) const {
  std::vector<int64_t> chosen(rows);
  for (int64_t& row : chosen) row = row_at(position++);
  return rows_->batch(chosen);
}

int64_t TrainingData::target_count(int64_t position, int64_t rows) const {
  int64_t count = 0;
  for (int64_t i = 0; i < rows; ++i) count += rows_->target_count(row_at(position + i));
  return count;
}

TrainingBatch TrainingData::validation_batch(int64_t first, int64_t rows) const {
  std::vector<int64_t> chosen(rows);
  for (int64_t& row : chosen) row = validation_ ? first++ : split_row(first++);
  return (validation_ ? validation_ : rows_)->batch(chosen);
}

}  // namespace treadle::training
