// The CUDA back end of a build without CUDA.
#include <treadle/core/error.hpp>
#include <treadle/kernels/cuda_backend/backend.hpp>
#include <treadle/kernels/cuda_backend/conv2d.hpp>
#include <treadle/kernels/cuda_backend/products.hpp>
#include <treadle/kernels/cuda_backend/ranks.hpp>
#include <treadle/kernels/cuda_backend/rows.hpp>
#include <treadle/kernels/cuda_backend/run_ahead.hpp>
#include <treadle/kernels/cuda_backend/sparse.hpp>
#include <treadle/kernels/cuda_backend/streams.hpp>
#include <treadle/kernels/cuda_backend/timeline.hpp>
#include <treadle/kernels/training.hpp>

namespace treadle::cuda {
namespace {

[[noreturn]] void refuse() { throw Error(unavailable_reason()); }

}  // namespace

const std::string& unavailable_reason() {
  static const std::string reason =
      "no GPU is available: Treadle was built without CUDA; use the cpu device, or rebuild with "
      "-DTREADLE_CUDA=ON for a machine with an NVIDIA GPU";
  return reason;
}

std::string device_name() { refuse(); }
int64_t free_memory() { refuse(); }
void* allocate(size_t) { refuse(); }
void deallocate(void*, size_t) { refuse(); }
std::shared_ptr<void> allocate_pinned(size_t) { refuse(); }
void upload(void*, const void*, size_t) { refuse(); }
void upload_now(void*, const void*, size_t) { refuse(); }
void run(const kernels::TallyArgs&) { refuse(); }
void download(void*, const void*, size_t) { refuse(); }
void synchronize() { refuse(); }
std::function<void()> mark() { refuse(); }
std::function<void()> capture(const std::function<void()>&) { refuse(); }
int64_t workspace_size(const kernels::AttentionArgs&) { refuse(); }
int64_t workspace_bytes(const kernels::SortArgs&) { refuse(); }
int64_t plan_chunks(kernels::ReduceArgs&) { refuse(); }
int64_t chunks_for(const kernels::ScanArgs&) { refuse(); }
void* stream_handle() { refuse(); }
void make_stream_wait(void*) { refuse(); }
void order_with_default_stream() noexcept {}

Timeline::Timeline() { refuse(); }
Timeline::~Timeline() = default;
std::vector<Span> Timeline::of(const std::function<void()>&) { refuse(); }

StreamScope::StreamScope(void*) : outer_(nullptr) { refuse(); }
StreamScope::~StreamScope() = default;
std::shared_ptr<void> allocate_in_scope(size_t) { refuse(); }
void order_streams(void*, void*) { refuse(); }
void choose_gpu(int) {}
std::shared_ptr<void> create_urgent_stream() { refuse(); }
void run(const kernels::Conv2dArgs&) { refuse(); }
int architecture() { refuse(); }
int limit_architecture(int) { refuse(); }

int64_t workspace_bytes(const kernels::RowNormGradientArgs&) { refuse(); }
int64_t workspace_bytes(const kernels::BatchNormArgs&) { refuse(); }
void run(const kernels::RowNormArgs&) { refuse(); }
void run(const kernels::RowNormGradientArgs&) { refuse(); }
void run(const kernels::BatchNormArgs&) { refuse(); }
void run(const kernels::BatchNormGradientArgs&) { refuse(); }
void run(const kernels::CrossEntropyArgs&) { refuse(); }
void run(const kernels::CrossEntropyGradientArgs&) { refuse(); }
void run(const kernels::RopeArgs&) { refuse(); }
void run(const kernels::RoutingArgs&) { refuse(); }
void run_quantize(const kernels::QuantizationArgs&) { refuse(); }
void run_dequantize(const kernels::QuantizationArgs&) { refuse(); }
int64_t workspace_bytes(const kernels::SparseProductArgs&) { refuse(); }
void run(const kernels::SparseProductArgs&) { refuse(); }
void run_count_entries(const kernels::Buffer&, const kernels::CsrMatrix&) { refuse(); }
void run_gather_entries(const kernels::Buffer&, const kernels::CsrMatrix&) { refuse(); }
GpuLimits gpu_limits() { refuse(); }
void run(Gemm, const std::function<void*(int64_t)>&) { refuse(); }
void run(const Attention&) { refuse(); }
void run(const AttentionGradients&) { refuse(); }

#define TREADLE_ROW(Args) \
  void run(const kernels::Args&) { refuse(); }
TREADLE_FOR_EACH_KERNEL(TREADLE_ROW)
TREADLE_FOR_EACH_TRAINING_KERNEL(TREADLE_ROW)
TREADLE_ROW(AddRowsArgs)
#undef TREADLE_ROW

}  // namespace treadle::cuda
