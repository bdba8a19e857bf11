// The device, its memory, the stream and graphs.
#include <cstring>
#include <mutex>
#include <type_traits>
#include <utility>

#include <treadle/core/host_hooks.hpp>
#include <treadle/core/parallel.hpp>
#include <treadle/kernels/cuda/bad_index.cuh>
#include <treadle/kernels/cuda_backend/queues.cuh>
#include <treadle/kernels/cuda_backend/streams.hpp>

namespace treadle::cuda {
namespace {

cudaStream_t stream_for(const char* action) {
  if (recording) throw Error(std::string("cannot ") + action + " while recording a graph");
  return current_queue().stream;
}

void raise_bad_index() {
  if (bad_index_report()->op == nullptr) return;
  const BadIndex report = std::exchange(*bad_index_report(), {});
  throw IndexError(std::string(report.op) + ": index " + std::to_string(report.index) +
                   " is out of range for size " + std::to_string(report.size));
}

template <class Handle>
std::shared_ptr<std::remove_pointer_t<Handle>> own(Handle handle, cudaError_t (*destroy)(Handle)) {
  return {handle, destroy};
}

auto record_event(cudaStream_t stream) {
  cudaEvent_t created = nullptr;
  TREADLE_CUDA_CHECK(cudaEventCreateWithFlags(&created, cudaEventDisableTiming));
  auto event = own(created, cudaEventDestroy);
  TREADLE_CUDA_CHECK(cudaEventRecord(event.get(), stream));
  return event;
}

/// Pinned buffers that large uploads pass through in turn. All cores fill one, which also spreads the page
/// faults of a mapped file, while the GPU reads the others.
class UploadRing {
 public:
  static constexpr size_t kLeastBytes = size_t{1} << 20;

  void upload(char* to, const char* from, size_t bytes, cudaStream_t stream) {
    const std::lock_guard lock(mutex_);
    for (size_t done = 0; done < bytes; done += kBufferBytes) {
      Buffer& buffer = buffers_[turn_++ % std::size(buffers_)];
      if (buffer.data == nullptr) TREADLE_CUDA_CHECK(cudaMallocHost(&buffer.data, kBufferBytes));
      if (buffer.was_read) TREADLE_CUDA_CHECK(cudaEventSynchronize(buffer.was_read.get()));
      const size_t count = std::min(kBufferBytes, bytes - done);
      parallel_for(count, kTaskBytes, [&](int64_t begin, int64_t end) {
        std::memcpy(buffer.data + begin, from + done + begin, end - begin);
      });
      TREADLE_CUDA_CHECK(cudaMemcpyAsync(to + done, buffer.data, count, cudaMemcpyHostToDevice, stream));
      buffer.was_read = record_event(stream);
    }
  }

 private:
  static constexpr size_t kBufferBytes = size_t{4} << 20;
  static constexpr int64_t kTaskBytes = 128 << 10;

  struct Buffer {
    char* data = nullptr;
    std::shared_ptr<CUevent_st> was_read;
  };

  std::mutex mutex_;
  Buffer buffers_[4];
  size_t turn_ = 0;
};

}  // namespace

cudaStream_t create_stream() {
  cudaStream_t stream = nullptr;
  TREADLE_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

std::string device_name() {
  own_queue();
  cudaDeviceProp properties;
  TREADLE_CUDA_CHECK(cudaGetDeviceProperties(&properties, 0));
  return properties.name;
}

int64_t free_memory() {
  own_queue();
  size_t free = 0;
  size_t total = 0;
  TREADLE_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return static_cast<int64_t>(free);
}

void* allocate(size_t bytes) {
  own_queue();
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, bytes);
  if (status != cudaErrorMemoryAllocation) check(status, "cudaMalloc");
  cudaGetLastError();
  if (status != cudaSuccess) return nullptr;
  // The driver needs some too, to load a kernel or to build a graph, and cannot ask us to make room.
  constexpr int64_t kLeftForDriver = 64 << 20;
  if (free_memory() >= kLeftForDriver) return block;
  cudaFree(block);
  return nullptr;
}

void deallocate(void* block, size_t) {
  cudaStreamSynchronize(own_queue().stream);  // unchecked: this runs in destructors, even at exit
  cudaFree(block);
}

void order_with_default_stream() noexcept {
  if (!is_available()) return;
  const cudaStream_t ours = own_queue().stream;
  for (const auto& [first, second] : {std::pair(ours, cudaStreamLegacy), std::pair(cudaStreamLegacy, ours)}) {
    cudaEvent_t event = nullptr;
    if (cudaEventCreateWithFlags(&event, cudaEventDisableTiming) != cudaSuccess) return;
    cudaEventRecord(event, first);
    cudaStreamWaitEvent(second, event);
    cudaEventDestroy(event);
  }
}

std::shared_ptr<void> allocate_pinned(size_t bytes) {
  const cudaStream_t stream = own_queue().stream;
  void* block = nullptr;
  TREADLE_CUDA_CHECK(cudaMallocHost(&block, bytes));
  return {block, [stream](void* pinned) {
            cudaStreamSynchronize(stream);
            cudaFreeHost(pinned);
          }};
}

void upload(void* to, const void* from, size_t bytes) {
  const cudaStream_t stream = stream_for("copy to the GPU");
  if (bytes >= UploadRing::kLeastBytes && stream == own_queue().stream) {
    static auto* const ring = new UploadRing;  // outlives the CUDA runtime's exit
    return ring->upload(static_cast<char*>(to), static_cast<const char*>(from), bytes, stream);
  }
  TREADLE_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream));
}

void download(void* to, const void* from, size_t bytes) {
  const HostPause paused;  // into ordinary memory, this waits
  TREADLE_CUDA_CHECK(
      cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_for("copy from the GPU")));
}

void synchronize() {
  const HostPause paused;
  TREADLE_CUDA_CHECK(cudaStreamSynchronize(stream_for("wait for the GPU")));
  raise_bad_index();
}

void* stream_handle() { return own_queue().stream; }

void make_stream_wait(void* consumer_stream) {
  order_streams(stream_for("wait for the GPU"), consumer_stream);
}

void order_streams(void* first, void* second) {
  const auto event = record_event(static_cast<cudaStream_t>(first));
  TREADLE_CUDA_CHECK(cudaStreamWaitEvent(static_cast<cudaStream_t>(second), event.get()));
}

std::function<void()> mark() {
  return [event = record_event(stream_for("wait for the GPU"))] {
    TREADLE_CUDA_CHECK(cudaEventSynchronize(event.get()));
    raise_bad_index();
  };
}

std::function<void()> capture(const std::function<void()>& work) {
  stream_for("record a graph");
  // A stream of its own, so that other threads' kernels stay out of the graph. Relaxed mode lets it allocate.
  const auto stream = own(create_stream(), cudaStreamDestroy);
  TREADLE_CUDA_CHECK(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeRelaxed));
  recording = {stream.get(), own_queue().gpu, overlapping_queue().overlap};
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  recording.reset();
  cudaGraph_t recorded = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream.get(), &recorded);
  const auto graph = recorded != nullptr ? own(recorded, cudaGraphDestroy) : nullptr;
  if (failure) std::rethrow_exception(failure);
  check(status, "cudaStreamEndCapture");

  cudaGraphExec_t instance = nullptr;
  TREADLE_CUDA_CHECK(cudaGraphInstantiate(&instance, graph.get()));
  return [executable = own(instance, cudaGraphExecDestroy)] {
    TREADLE_CUDA_CHECK(cudaGraphLaunch(executable.get(), stream_for("replay a graph")));
  };
}

}  // namespace treadle::cuda
