// The processes that share a run: those that mpirun started, or else this one alone.
#pragma once

#include <array>
#include <exception>

#include <treadle/train/gradient_sums.hpp>
#include <treadle/train/train.hpp>

namespace treadle::training {

class Ranks {
 public:
  Ranks() = default;
  ~Ranks() {
    if (mpi_ != nullptr && std::uncaught_exceptions() > 0) mpi_->abandon();
  }
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  int own() const { return mpi_ != nullptr ? mpi_->rank() : 0; }
  int count() const { return mpi_ != nullptr ? mpi_->size() : 1; }

  /// The first rank alone writes files and reports.
  bool is_first() const { return own() == 0; }

  /// Takes this rank's share of the machine's cores or GPUs.
  Device take_device(const TrainOptions& options) const;

  template <size_t kCount>
  std::array<double, kCount> sum(std::array<double, kCount> values) const {
    if (mpi_ != nullptr) mpi_->sum(values);
    return values;
  }
  void wait_for_all() const { sum<1>({}); }

  /// Null without mpirun.
  std::unique_ptr<GradientSums> sums_of(const Tensor& gradients) const {
    return mpi_ != nullptr ? GradientSums::of(gradients, *mpi_) : nullptr;
  }

 private:
  Mpi* mpi_ = Mpi::of_this_process();
};

}  // namespace treadle::training
