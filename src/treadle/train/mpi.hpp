// Open MPI, loaded only in a process that its mpirun started, so that neither building nor running needs it.
#pragma once

#include <cstddef>
#include <span>

namespace treadle::training {

/// Every rank must make the same calls in the same order, from one thread at a time.
class Mpi {
 public:
  /// Null if the process was started in the ordinary way.
  static Mpi* of_this_process();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Among the ranks on this machine.
  static int local_rank();
  static int local_size();

  /// Leaves the sum over the ranks on each of them.
  void sum(std::span<float> values) const;
  void sum(std::span<double> values) const;
  void copy_from_first_rank(std::span<std::byte> bytes) const;

  /// Ending properly waits for the other ranks, which may be waiting for this one. Leaving without has
  /// mpirun stop them.
  void abandon() { must_finalize_ = false; }

  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;

 private:
  Mpi();
  ~Mpi();

  void sum(void* values, size_t count, const char* type) const;

  void* world_;
  int (*finalize_)();
  bool must_finalize_ = false;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace treadle::training
