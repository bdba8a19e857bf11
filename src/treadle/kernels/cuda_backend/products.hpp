// The back end's matrix products and attention over ordinary arrays.
#pragma once

#include <functional>

#include <treadle/kernels/cuda/attention/problem.hpp>
#include <treadle/kernels/cuda/gemm/problem.hpp>
#include <treadle/kernels/cuda/gpu_limits.hpp>

namespace treadle::cuda {

GpuLimits gpu_limits();

/// If the product needs a workspace, `allocate` is asked for its bytes.
void run(Gemm problem, const std::function<void*(int64_t)>& allocate = {});

void run(const Attention& problem);
void run(const AttentionGradients& problem);

}  // namespace treadle::cuda
