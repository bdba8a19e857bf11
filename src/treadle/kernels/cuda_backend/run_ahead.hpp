// What lets the engine queue a step while the one before it is still running.
#pragma once

#include <cstddef>

#include <treadle/kernels/penalty_args.hpp>

namespace treadle::cuda {

/// Copies beside the stream, and returns when the bytes have arrived. No queued work may be using `to`.
void upload_now(void* to, const void* from, size_t bytes);

void run(const kernels::TallyArgs& args);

}  // namespace treadle::cuda
