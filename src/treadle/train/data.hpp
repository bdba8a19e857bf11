// Which rows are held out, and the order in which the others are learned.
#pragma once

#include <treadle/train/rows.hpp>

namespace treadle::training {

class TrainingData {
 public:
  /// Without `validation` rows, about `share` of the others are held out: the same ones under any seed.
  TrainingData(std::shared_ptr<const Rows> rows, std::shared_ptr<const Rows> validation,
               std::optional<double> share, uint64_t seed);

  int64_t training_rows() const { return rows_->count() - held_out_; }
  int64_t validation_rows() const { return validation_ ? validation_->count() : held_out_; }

  /// Differs if the rows to learn from do.
  std::string fingerprint() const;

  /// Positions run on through the epochs, each of which has an order of its own.
  TrainingBatch training_batch(int64_t position, int64_t rows) const;
  int64_t target_count(int64_t position, int64_t rows) const;

  TrainingBatch validation_batch(int64_t first, int64_t rows) const;

 private:
  int64_t split_row(int64_t index) const;
  int64_t row_at(int64_t position) const;

  std::shared_ptr<const Rows> rows_;
  std::shared_ptr<const Rows> validation_;
  int64_t held_out_ = 0;
  uint64_t seed_;
};

}  // namespace treadle::training
