// Stands in for CUDA's header, so that the host compiler can build ordinary kernels and emulator.cpp run
// them. It has what the kernels use, and grows with them.
#pragma once

#include <math.h>

#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <tuple>

// NOLINTBEGIN: the names are CUDA's
#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __expf expf  // glibc declares these names for itself
#define __log2f log2f
#define __shared__ thread_local  // a block runs on one thread of the host

struct dim3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

inline thread_local constinit dim3 threadIdx, blockIdx, blockDim, gridDim;

// The runtime. Memory is the host's, and a launch is over when it returns.

using cudaStream_t = struct CUstream_st*;
enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure };
enum cudaMemcpyKind { cudaMemcpyDefault };
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount = 132,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 232'448
};
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributePreferredSharedMemoryCarveout
};
enum cudaLaunchAttributeID {
  cudaLaunchAttributeProgrammaticStreamSerialization,
  cudaLaunchAttributeClusterDimension
};

struct cudaFuncAttributes {
  int maxThreadsPerBlock = 32;
  int ptxVersion = 90;
};

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct {
    int programmaticStreamSerializationAllowed;
    dim3 clusterDim;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

namespace emulator {

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);
const char* last_failure();

/// Waits for the block, and counts the threads that passed true.
int meet_block(bool vote);

/// Waits for the warp, and gives each lane's value.
const uint64_t* meet_warp(unsigned mask, uint64_t value);
int lane();

void meet_cluster();
void* in_block_of_cluster(const void* shared, unsigned rank);

}  // namespace emulator

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  return emulator::run_grid(*config, [&] { kernel(arguments...); });
}

inline const char* cudaGetErrorString(cudaError_t) { return emulator::last_failure(); }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  return *value = which, cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, auto*) {
  return *attributes = {}, cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(auto*, cudaFuncAttribute, int) { return cudaSuccess; }
inline cudaError_t cudaMalloc(void** block, size_t bytes) {
  return *block = std::aligned_alloc(256, (bytes / 256 + 1) * 256), cudaSuccess;
}
inline cudaError_t cudaFree(void* block) { return std::free(block), cudaSuccess; }
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return std::memcpy(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  return std::memset(to, byte, bytes), cudaSuccess;
}

// Barriers and exchanges between threads.

inline void __syncthreads() { emulator::meet_block(false); }
inline int __syncthreads_or(int vote) { return emulator::meet_block(vote != 0) != 0; }
inline void __syncwarp(unsigned mask = ~0U) { emulator::meet_warp(mask, 0); }
inline void __threadfence() {}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  std::memcpy(&value, emulator::meet_warp(mask, bits) + lane % 32, sizeof(T));
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, emulator::lane() ^ distance);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, emulator::lane() - (emulator::lane() >= distance ? distance : 0));
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, emulator::lane() + (emulator::lane() + distance < 32 ? distance : 0));
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const uint64_t* votes = emulator::meet_warp(mask, vote);
  unsigned all = 0;
  for (int lane = 0; lane < 32; ++lane) all |= static_cast<unsigned>(votes[lane]) << lane;
  return all;
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }

// Threads meet where they wait, which is stricter than arriving early.
inline void __cluster_barrier_arrive() {}
inline void __cluster_barrier_arrive_relaxed() {}
inline void __cluster_barrier_wait() { emulator::meet_cluster(); }
inline void* __cluster_map_shared_rank(const void* shared, unsigned rank) {
  return emulator::in_block_of_cluster(shared, rank);
}

inline unsigned atomic_update(unsigned* place, auto next) {
  std::atomic_ref word(*place);
  unsigned old = word.load();
  while (!word.compare_exchange_weak(old, next(old))) {
  }
  return old;
}
inline unsigned atomicAdd(unsigned* place, unsigned value) {
  return std::atomic_ref(*place).fetch_add(value);
}
inline unsigned atomicMax(unsigned* place, unsigned value) {
  return atomic_update(place, [=](unsigned old) { return old > value ? old : value; });
}
inline unsigned atomicInc(unsigned* place, unsigned limit) {
  return atomic_update(place, [=](unsigned old) { return old >= limit ? 0 : old + 1; });
}

// Arithmetic. As on the GPU, min and max prefer a number to NaN.

template <class A, class B>
std::common_type_t<A, B> min(A a, B b) {
  return b < a || a != a ? b : a;
}
template <class A, class B>
std::common_type_t<A, B> max(A a, B b) {
  return a < b || a != a ? b : a;
}
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __clz(unsigned bits) { return std::countl_zero(bits); }
inline int __ffs(unsigned bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float2int_rn(float value) {
  return value != value ? 0 : static_cast<int>(fmin(fmax(rint(value), INT32_MIN), INT32_MAX));
}
inline unsigned __float2uint_rn(float value) { return static_cast<unsigned>(rint(value)); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  unsigned word = 0;
  for (int i = 0; i < 4; ++i)
    word |= ((uint64_t{high} << 32 | low) >> 8 * (choices >> 4 * i & 7) & 0xFF) << 8 * i;
  return word;
}
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }
inline size_t __cvta_generic_to_shared(const void* pointer) { return reinterpret_cast<size_t>(pointer); }
// NOLINTEND
