#include <treadle/kernels/cuda_backend/timeline.hpp>

#include <treadle/core/error.hpp>

#if __has_include(<cupti.h>)

#include <cupti.h>
#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include <treadle/core/shared_library.hpp>
#include <treadle/kernels/cuda_backend/queues.cuh>

#define TREADLE_CUPTI(function) reinterpret_cast<decltype(&function)>(cupti_function(#function))

namespace treadle::cuda {
namespace {

constexpr CUpti_ActivityKind kTraced[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY};

void* cupti_function(const char* name) {
  const std::string library = "libcupti.so." + std::to_string(CUDART_VERSION / 1000);
  for (const char* folder : {"", "/usr/local/cuda/lib64/", "/usr/local/cuda/extras/CUPTI/lib64/"}) {
    if (void* function = platform::find_function(folder + library, name)) return function;
  }
  throw Error("a profile of the GPU needs " + library +
              ", from the CUDA toolkit; add its folder to LD_LIBRARY_PATH");
}

void check_cupti(CUptiResult status) {
  if (status == CUPTI_SUCCESS) return;
  const char* reason = "";
  TREADLE_CUPTI(cuptiGetResultString)(status, &reason);
  throw Error(std::string("cannot profile the GPU: ") + reason);
}

/// CUPTI gives a kernel the number of the call that launched it, or launched its graph.
struct Trace {
  using Labels = std::vector<cpu::Work>;

  std::mutex mutex;
  uint64_t origin = 0;  // in nanoseconds, so that a double can hold the rest
  CUpti_SubscriberHandle subscriber = nullptr;
  uint32_t last_call = 0;
  Labels being_recorded;
  std::map<cudaGraphExec_t, Labels> graphs;
  std::map<uint32_t, Labels> calls;
  std::map<uint32_t, std::vector<Span>> spans;
} trace;

void note_call(void*, CUpti_CallbackDomain, CUpti_CallbackId function, const void* data) {
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (call.callbackSite != CUPTI_API_EXIT) return;
  const std::lock_guard lock(trace.mutex);
  trace.last_call = call.correlationId;
  if (function == CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_v11060) {
    (recording ? trace.being_recorded : trace.calls[call.correlationId]).push_back(Label::take());
  } else if (function == CUPTI_RUNTIME_TRACE_CBID_cudaGraphInstantiate_v12000) {
    const auto graph =
        *static_cast<const cudaGraphInstantiate_v12000_params*>(call.functionParams)->pGraphExec;
    trace.graphs[graph] = std::exchange(trace.being_recorded, {});
  } else if (function == CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000) {
    const auto graph = static_cast<const cudaGraphLaunch_v10000_params*>(call.functionParams)->graphExec;
    trace.calls[call.correlationId] = trace.graphs[graph];
  }
}

/// Without the return type, the parameters and our own namespaces.
std::string readable(const char* mangled) {
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string name = demangled ? demangled.get() : mangled;
  for (const std::string_view noise : {"void ", "treadle::", "cuda::", "(anonymous namespace)::"}) {
    for (size_t at; (at = name.find(noise)) != std::string::npos;) name.erase(at, noise.size());
  }
  int depth = 0;
  const auto opens_parameters = [&](char c) { return (depth += (c == '<') - (c == '>')) == 0 && c == '('; };
  name.erase(std::ranges::find_if(name, opens_parameters), name.end());
  return name;
}

void note_activity(const CUpti_Activity& activity) {
  const auto note = [](const auto& record, std::string name) {
    if (trace.origin == 0) trace.origin = record.start;
    const auto seconds = [](uint64_t time) { return static_cast<int64_t>(time - trace.origin) / 1e9; };
    trace.spans[record.correlationId].push_back(
        {{}, std::move(name), seconds(record.start), seconds(record.end)});
  };
  // Later versions of these records only add to them.
  if (activity.kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    const auto& copy = reinterpret_cast<const CUpti_ActivityMemcpy5&>(activity);
    note(copy, copy.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH ? "copy to the host" : "copy to the GPU");
  } else if (activity.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const auto& kernel = reinterpret_cast<const CUpti_ActivityKernel9&>(activity);
    using std::to_string;
    note(kernel, readable(kernel.name) + ", " + to_string(kernel.gridX * kernel.gridY * kernel.gridZ) +
                     " x " + to_string(kernel.blockX * kernel.blockY * kernel.blockZ) + " threads, " +
                     to_string(kernel.registersPerThread) + " registers, " +
                     to_string((kernel.staticSharedMemory + kernel.dynamicSharedMemory) / 1024) + " KiB");
  }
}

void lend_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *bytes = size_t{16} << 20;
  *buffer = new uint8_t[*bytes];
  *most_records = 0;
}

void read_buffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t filled) {
  const std::unique_ptr<uint8_t[]> owner(buffer);
  const auto next = TREADLE_CUPTI(cuptiActivityGetNextRecord);
  const std::lock_guard lock(trace.mutex);
  for (CUpti_Activity* activity = nullptr; next(buffer, filled, &activity) == CUPTI_SUCCESS;)
    note_activity(*activity);
}

}  // namespace

Timeline::Timeline() {
  synchronize();
  check_cupti(TREADLE_CUPTI(cuptiActivityRegisterCallbacks)(lend_buffer, read_buffer));
  check_cupti(TREADLE_CUPTI(cuptiSubscribe)(&trace.subscriber, note_call, nullptr));
  for (const CUpti_CallbackId function :
       {CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_v11060,
        CUPTI_RUNTIME_TRACE_CBID_cudaGraphInstantiate_v12000, CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000,
        CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020}) {
    check_cupti(
        TREADLE_CUPTI(cuptiEnableCallback)(1, trace.subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, function));
  }
  for (const auto kind : kTraced) check_cupti(TREADLE_CUPTI(cuptiActivityEnable)(kind));
}

Timeline::~Timeline() {
  for (const auto kind : kTraced) TREADLE_CUPTI(cuptiActivityDisable)(kind);
  TREADLE_CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  TREADLE_CUPTI(cuptiUnsubscribe)(trace.subscriber);
}

std::vector<Span> Timeline::of(const std::function<void()>& work) {
  // What came before is told by its call's number. Flushing it would stall the next launch for milliseconds.
  synchronize();
  const uint32_t last_call = trace.last_call;
  work();
  synchronize();
  check_cupti(TREADLE_CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  const std::lock_guard lock(trace.mutex);
  std::vector<Span> all;
  for (auto& [call, spans] : std::exchange(trace.spans, {})) {
    if (call <= last_call) continue;
    std::ranges::sort(spans, {}, &Span::end);  // each waits for the one before
    const Trace::Labels& labels = trace.calls[call];
    for (size_t i = 0; labels.size() == spans.size() && i < spans.size(); ++i) spans[i].work = labels[i];
    std::ranges::move(spans, std::back_inserter(all));
  }
  trace.calls.clear();
  std::ranges::sort(all, {}, &Span::end);
  return all;
}

}  // namespace treadle::cuda

#else

namespace treadle::cuda {

Timeline::Timeline() {
  throw Error("a profile of the GPU needs a build that found the CUDA toolkit's cupti.h");
}
Timeline::~Timeline() = default;
std::vector<Span> Timeline::of(const std::function<void()>&) { return {}; }

}  // namespace treadle::cuda

#endif
