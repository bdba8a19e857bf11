// Adding up the ranks' gradients, a bucket at a time, while the backward pass goes on.
#pragma once

#include <memory>

#include <treadle/tensor/tensor.hpp>
#include <treadle/train/mpi.hpp>

namespace treadle::training {

class GradientSums {
 public:
  /// Through MPI on the CPU, and NCCL on GPUs.
  static std::unique_ptr<GradientSums> of(const Tensor& gradients, const Mpi& mpi);

  virtual ~GradientSums() = default;

  /// The gradients from element `first` on are complete. Once that is 0, work that follows sees the sums.
  void note_ready(int64_t first);

 protected:
  explicit GradientSums(Tensor gradients) : gradients_(std::move(gradients)) {}

 private:
  virtual void start(std::span<float> bucket) = 0;
  virtual void finish() = 0;

  Tensor gradients_;
  int64_t unsent_ = gradients_.numel();
};

}  // namespace treadle::training
