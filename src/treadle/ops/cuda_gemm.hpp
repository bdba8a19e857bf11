#pragma once

#include <treadle/kernels/cuda_backend/products.hpp>
#include <treadle/tensor/tensor.hpp>

namespace treadle::detail {

/// Runs a product on the GPU, with a tensor for its workspace if it needs one.
inline void run_gemm(const cuda::Gemm& problem) {
  Tensor workspace;
  cuda::run(problem, [&](int64_t bytes) {
    workspace = Tensor::empty({bytes}, DType::u8, Device::cuda);
    return workspace.raw_data();
  });
}

}  // namespace treadle::detail
