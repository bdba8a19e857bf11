#include <treadle/kernels/cuda/training/activation.cuh>
#include <treadle/kernels/cuda/training/logit_loss.cuh>
#include <treadle/kernels/cuda/training/parameters.cuh>
#include <treadle/kernels/cuda/training/turn_heads.cuh>
#include <treadle/kernels/cuda_backend/context.cuh>
#include <treadle/kernels/training.hpp>

namespace treadle::cuda {

void run(const kernels::ActivationArgs& args) { activate(args, overlapping_queue()); }
void run(const kernels::TurnHeadsArgs& args) { turn_heads(args, overlapping_queue()); }
void run(const kernels::TurnHeadsGradientArgs& args) { turn_heads_gradient(args, overlapping_queue()); }
void run(const kernels::LogitLossArgs& args) { logit_loss(args, overlapping_queue()); }
void run(const kernels::AddRowsArgs& args) { add_rows(args, overlapping_queue()); }
void run(const kernels::ClippedUpdateArgs& args) { clipped_update(args, overlapping_queue()); }

}  // namespace treadle::cuda
