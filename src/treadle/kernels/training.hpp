// The kernels of training on each back end. They are apart from kernel_list.hpp, which everything includes.
#pragma once

#include <treadle/core/device.hpp>
#include <treadle/kernels/training_args.hpp>

#define TREADLE_FOR_EACH_TRAINING_KERNEL(ROW) \
  ROW(ActivationArgs)                         \
  ROW(TurnHeadsArgs) ROW(TurnHeadsGradientArgs) ROW(LogitLossArgs) ROW(ClippedUpdateArgs)

namespace treadle {

#define TREADLE_ROW(Args) void run(const kernels::Args& args);
namespace cpu {
TREADLE_FOR_EACH_TRAINING_KERNEL(TREADLE_ROW)
TREADLE_ROW(AddingGemmArgs)
TREADLE_ROW(DocumentAttentionArgs)
TREADLE_ROW(DocumentAttentionGradientArgs)

int64_t workspace_bytes(const kernels::AddingGemmArgs& args);

/// Floats that the workspace must hold, for the attention or for its gradient.
int64_t workspace_size(const kernels::DocumentAttentionArgs& args);
}  // namespace cpu

namespace cuda {
TREADLE_FOR_EACH_TRAINING_KERNEL(TREADLE_ROW)
TREADLE_ROW(AddRowsArgs)
}  // namespace cuda
#undef TREADLE_ROW

namespace kernels {
#define TREADLE_ROW(Args)                                      \
  inline void launch(Device device, const Args& args) {        \
    device == Device::cuda ? cuda::run(args) : cpu::run(args); \
  }
TREADLE_FOR_EACH_TRAINING_KERNEL(TREADLE_ROW)
#undef TREADLE_ROW
}  // namespace kernels

}  // namespace treadle
