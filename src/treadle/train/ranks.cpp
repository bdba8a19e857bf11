#include <treadle/train/ranks.hpp>

#include <algorithm>
#include <thread>

#include <treadle/core/resources.hpp>
#include <treadle/engine/options.hpp>
#include <treadle/kernels/cuda_backend/ranks.hpp>

namespace treadle::training {

Device Ranks::take_device(const TrainOptions& options) const {
  LoadOptions load = {.device = options.device, .threads = options.threads};
  if (mpi_ != nullptr) {
    if (options.device != Device::cpu) cuda::choose_gpu(Mpi::local_rank());
    // mpirun may or may not have confined each rank to its own cores.
    const auto on_machine = std::min<int64_t>(std::thread::hardware_concurrency(),
                                              read_container_limits().cores.value_or(INT32_MAX));
    if (!load.threads) load.threads = std::clamp<int64_t>(on_machine / Mpi::local_size(), 1, usable_cores());
  }
  return load.prepare_device();
}

}  // namespace treadle::training
