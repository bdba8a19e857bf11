// The skinny product's inputs: bringing them into shared memory, normalised if need be, and reading them.
//
// Each trip to L2 costs about as much as all of a small product's arithmetic, so a thread starts all of its
// loads before it uses any.
#pragma once

#include <treadle/kernels/cuda/linear/weight_stream.cuh>

namespace treadle::cuda::skinny {

/// A lane's vectors of x, one for each step of a chunk, from shared memory, where rows end in zeros.
struct StagedInputs {
  __device__ StagedInputs(const kernels::LinearArgs& args, const Plan& plan, const uint8_t* shared)
      : first(shared + plan.inputs_byte +
              min(fragment_row(), static_cast<int>(args.rows) - 1) * plan.staged_row_bytes +
              lane_index() % 4 * kVectorBytes),
        is_wanted(fragment_row() < static_cast<int>(args.rows)) {}

  __device__ uint4 read(int, int byte) const { return *reinterpret_cast<const uint4*>(first + byte); }

  /// Slower to issue, but leaves shared memory's bandwidth to the weights.
  __device__ uint4 read_if_wanted(int row, int byte) const { return is_wanted ? read(row, byte) : uint4{}; }

  const uint8_t* first;
  bool is_wanted;
};

/// The same from global memory. Rows past the last repeat it, and their sums are never stored.
struct DirectInputs {
  __device__ DirectInputs(const kernels::LinearArgs& args, const Plan& plan, const uint8_t*)
      : first(static_cast<const uint8_t*>(args.x.data) + lane_index() % 4 * kVectorBytes),
        row_bytes(plan.row_bytes),
        end(row_bytes - lane_index() % 4 * kVectorBytes),
        rows(static_cast<int>(args.rows)) {}

  __device__ uint4 read(int row, int byte) const {
    return byte < end ? *reinterpret_cast<const uint4*>(first + min(row, rows - 1) * row_bytes + byte)
                      : uint4{};
  }
  __device__ uint4 read_if_wanted(int row, int byte) const { return read(row, byte); }

  const uint8_t* first;
  int row_bytes, end, rows;
};

inline constexpr int kStepBytes = 4 * kVectorBytes;

template <class Chunk>
inline constexpr bool kHasBlocks = requires { Chunk::kStepGroups; };

/// Where a word of a row goes. Blocks want the four pairs that a lane takes in a step side by side.
__device__ inline int reordered(int word) { return (word & ~15) | word % 4 * 4 | word / 4 % 4; }

template <bool kReorders>
__device__ inline void put_vector(uint32_t* row, int index, uint4 vector) {
  if constexpr (kReorders) {
    uint32_t* words = row + reordered(4 * index);
    words[0] = vector.x, words[4] = vector.y, words[8] = vector.z, words[12] = vector.w;
  } else {
    reinterpret_cast<uint4*>(row)[index] = vector;
  }
}

/// Starts copying the norm's weight, and its bias after that.
__device__ inline void fetch_norm(const kernels::LinearArgs& args, float* to) {
  const kernels::Norm& norm = args.norm;
  const int width = static_cast<int>(args.weight.columns);
#pragma unroll 1
  for (int i = 4 * threadIdx.x; i < width; i += 4 * kThreads) {
    copy_async(to + i, norm.weight + i, true);
    if (norm.bias != nullptr) copy_async(to + width + i, norm.bias + i, true);
  }
}

__device__ inline float* row_partials(int turn) {
  __shared__ __align__(16) float partials[2][kWarps];
  return partials[turn];
}

/// A thread's vectors of one row of x. The block's warps are shared evenly among the rows.
template <class Chunk, int kVectors>
class HeldInputs {
 public:
  __device__ HeldInputs(const kernels::LinearArgs& args, const Plan& plan, uint8_t* staged)
      : threads_(1 << plan.row_thread_bits),
        row_(threadIdx.x >> plan.row_thread_bits),
        first_(threadIdx.x & (threads_ - 1)),
        end_(row_ < static_cast<int>(args.rows) ? plan.row_vectors : 0),
        from_(static_cast<const uint4*>(args.x.data) + row_ * plan.row_vectors),
        to_(reinterpret_cast<uint32_t*>(staged + row_ * plan.staged_row_bytes)) {
#pragma unroll 1
    for (int i = plan.row_bytes / kVectorBytes + first_; end_ > 0 && i < plan.staged_row_bytes / kVectorBytes;
         i += threads_)
      reinterpret_cast<uint4*>(to_)[i] = {};
  }

  __device__ void load() {
    for_each([&](uint4& vector, int index) { vector = from_[index]; });
  }

  __device__ void copy() {
    while (true) {
      for_each([&](uint4 vector, int index) { put_vector<kHasBlocks<Chunk>>(to_, index, vector); });
      if (kVectors < kHeldVectors || (first_ = index(kVectors)) >= end_) return;
      load();
    }
  }

  /// The whole block calls this. The copies that each thread started in fetch_norm must have landed.
  __device__ void normalize(const kernels::Norm& norm, float share, const float4* parameters) {
    using T = typename Chunk::Input;
    float4 x[kVectors];
    float total = 0;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) x[i] = std::bit_cast<float4>(vectors_[i]);
    // The variance is taken about the mean, which keeps its precision when that is large.
    if (norm.centered) {
#pragma unroll
      for (int i = 0; i < kVectors; ++i) total += (x[i].x + x[i].y) + (x[i].z + x[i].w);
      total = sum_over_row(total, 0) * share;
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        const float mean = index(i) < end_ ? total : 0;
        x[i] = {x[i].x - mean, x[i].y - mean, x[i].z - mean, x[i].w - mean};
      }
    }
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      squares += (x[i].x * x[i].x + x[i].y * x[i].y) + (x[i].z * x[i].z + x[i].w * x[i].w);
    const float scale = rsqrtf(sum_over_row(squares, 1) * share + norm.epsilon);
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int at = index(i) < end_ ? index(i) : 0;
      const float4 w = parameters[at], b = norm.bias != nullptr ? parameters[end_ + at] : float4{};
      const float4 y = {x[i].x * scale * w.x + b.x, x[i].y * scale * w.y + b.y, x[i].z * scale * w.z + b.z,
                        x[i].w * scale * w.w + b.w};
      if (index(i) >= end_) continue;
      if constexpr (std::is_same_v<T, float>) {
        reinterpret_cast<float4*>(to_)[at] = y;
      } else if constexpr (kHasBlocks<Chunk>) {
        to_[reordered(2 * at)] = pack_pair<T>(y.x, y.y), to_[reordered(2 * at) + 4] = pack_pair<T>(y.z, y.w);
      } else {
        reinterpret_cast<uint2*>(to_)[at] = {pack_pair<T>(y.x, y.y), pack_pair<T>(y.z, y.w)};
      }
    }
  }

 private:
  __device__ int index(int i) const { return first_ + i * threads_; }

  template <class Visit>
  __device__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (index(i) < end_) visit(vectors_[i], index(i));
    }
  }

  __device__ float sum_over_row(float value, int turn) const {
    float* partials = row_partials(turn);
    value = reduce_lanes(value, Sum());
    if (lane_index() == 0) partials[warp_index()] = value;
    __syncthreads();
    float sums[kWarps];
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) sums[warp] = partials[warp];
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      sums[warp] = ((warp * kWarpLanes) ^ threadIdx.x) < threads_ ? sums[warp] : 0;
#pragma unroll
    for (int count = kWarps / 2; count > 0; count /= 2) {
#pragma unroll
      for (int i = 0; i < count; ++i) sums[i] += sums[i + count];
    }
    return sums[0];
  }

  int threads_, row_, first_, end_;
  const uint4* from_;
  uint32_t* to_;
  uint4 vectors_[kVectors] = {};
};

}  // namespace treadle::cuda::skinny
