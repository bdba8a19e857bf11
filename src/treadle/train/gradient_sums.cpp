#include <treadle/train/gradient_sums.hpp>

#include <algorithm>
#include <future>

#include <treadle/kernels/cuda_backend/backend.hpp>
#include <treadle/kernels/cuda_backend/ranks.hpp>
#include <treadle/kernels/cuda_backend/streams.hpp>
#include <treadle/train/optional_library.hpp>

namespace treadle::training {
namespace {

constexpr int64_t kBucketFloats = 6 << 20;  // enough to outweigh a collective's latency

/// MPI makes progress only inside its calls, so each bucket has a thread, which waits for the one before.
class MpiSums final : public GradientSums {
 public:
  MpiSums(Tensor gradients, const Mpi& mpi) : GradientSums(std::move(gradients)), mpi_(mpi) {}

 private:
  void start(std::span<float> bucket) override {
    last_ = std::async(std::launch::async, [this, bucket, earlier = std::move(last_)]() mutable {
      if (earlier.valid()) earlier.get();
      mpi_.sum(bucket);
    });
  }
  void finish() override { last_.get(); }

  const Mpi& mpi_;
  std::future<void> last_;
};

/// Runs on a stream of its own, and never makes the host wait.
class NcclSums final : public GradientSums {
 public:
  NcclSums(Tensor gradients, const Mpi& mpi) : GradientSums(std::move(gradients)) {
    UniqueId id{};
    if (mpi.rank() == 0) call("ncclGetUniqueId", &id);
    mpi.copy_from_first_rank(id.bytes);
    call("ncclCommInitRank", &communicator_, mpi.size(), id, mpi.rank());
  }

  /// Unlike ncclCommDestroy, this does not wait for ranks that have failed.
  ~NcclSums() override { abort_(communicator_); }
  NcclSums(const NcclSums&) = delete;
  NcclSums& operator=(const NcclSums&) = delete;

 private:
  struct UniqueId {
    std::byte bytes[128];
  };
  static constexpr OptionalLibrary kNccl = {"libnccl.so.2", "NCCL"};
  static constexpr int kFloat32 = 7;
  static constexpr int kSum = 0;

  template <class... Arguments>
  static void call(const char* function, Arguments... arguments) {
    const int status = kNccl.call(function, arguments...);
    TREADLE_CHECK(status == 0, "{} failed: {}; each rank needs a GPU of its own", function,
                  kNccl.find<const char* (*)(int)>("ncclGetErrorString")(status));
  }

  void start(std::span<float> bucket) override {
    cuda::make_stream_wait(stream_.get());
    call("ncclAllReduce", bucket.data(), bucket.data(), bucket.size(), kFloat32, kSum, communicator_,
         stream_.get());
  }
  void finish() override { cuda::order_streams(stream_.get(), cuda::stream_handle()); }

  int (*abort_)(void*) = kNccl.find<int (*)(void*)>("ncclCommAbort");
  std::shared_ptr<void> stream_ = cuda::create_urgent_stream();
  void* communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<GradientSums> GradientSums::of(const Tensor& gradients, const Mpi& mpi) {
  if (gradients.device() == Device::cuda) return std::make_unique<NcclSums>(gradients, mpi);
  return std::make_unique<MpiSums>(gradients, mpi);
}

void GradientSums::note_ready(int64_t first) {
  // Buckets lie where they do whenever this is called, so the ranks always agree on them.
  while (unsent_ - first >= (first > 0 ? kBucketFloats : 1)) {
    const int64_t count = std::min(unsent_, kBucketFloats);
    unsent_ -= count;
    start({gradients_.data<float>() + unsent_, static_cast<size_t>(count)});
  }
  if (first > 0) return;
  finish();
  unsent_ = gradients_.numel();
}

}  // namespace treadle::training
