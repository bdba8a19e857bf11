// Merging softmaxes over parts of a sequence: those of a block's warps, of a cluster's blocks, and of a
// unit's splits. The order is fixed, so results repeat from run to run.
#pragma once

#include <treadle/kernels/cuda/attention/paged_cache.cuh>

#if TREADLE_HAS_WGMMA
#include <treadle/kernels/cuda/hopper.cuh>
#endif

namespace treadle::cuda::attention::decode {

/// Four dimensions of one head's softmax. `index` counts such quads through the heads of a unit, whose parts
/// lie in arrays of [heads, capacity].
template <class Shape>
class Quad {
  static constexpr int kDims = Shape::kDims;

 public:
  static constexpr int kPerHead = kDims / 4;

  __device__ explicit Quad(unsigned index) : head_(index / kPerHead), dim_(index % kPerHead * 4) {}

  /// Takes in up to kBatch parts from `first` on, with all their loads in flight together.
  template <int kBatch>
  __device__ Quad& merge(const float* parts, int capacity, int first, int end) {
    const float* part = parts + offset_of(capacity, first);
    float4 sums[kBatch] = {};
    float2 softmax[kBatch];
    float largest = largest_;
#pragma unroll
    for (int i = 0; i < kBatch; ++i, part += part_floats(kDims)) {
      softmax[i] = {kLowestScore, 0};
      if (i == 0 || first + i < end) {
        sums[i] = *reinterpret_cast<const float4*>(part + dim_);
        softmax[i] = *reinterpret_cast<const float2*>(part + kDims);
      }
      largest = max(largest, softmax[i].x);
    }
    if (first > 0) {
      const float shrink = power_of_two(largest_ - largest);
      total_ *= shrink, sums_[0] *= shrink, sums_[1] *= shrink, sums_[2] *= shrink, sums_[3] *= shrink;
    }
    largest_ = largest;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = power_of_two(softmax[i].x - largest);
      total_ += weight * softmax[i].y;
      sums_[0] += weight * sums[i].x, sums_[1] += weight * sums[i].y;
      sums_[2] += weight * sums[i].z, sums_[3] += weight * sums[i].w;
    }
    return *this;
  }

  __device__ void store(float* parts, int capacity, int index) const {
    float* part = parts + offset_of(capacity, index);
    *reinterpret_cast<float4*>(part + dim_) = {sums_[0], sums_[1], sums_[2], sums_[3]};
    if (dim_ == 0) *reinterpret_cast<float2*>(part + kDims) = {largest_, total_};
  }

#if TREADLE_HAS_WGMMA
  static constexpr int kSentBytesPerHead = (kDims + 2) * sizeof(float);

  /// Like store, to the shared memory of the cluster's first block, whose barrier counts the bytes.
  __device__ void send(float* parts, int index, hopper::Barrier& landed) const {
    const auto in_first_block = [](const void* here) {
      uint32_t there;
      asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(there) : "r"(shared_address(here)));
      return there;
    };
    const uint32_t part = in_first_block(parts + offset_of(kMostParts, index)),
                   barrier = in_first_block(&landed);
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::
            "r"(part + 4 * dim_),
        "r"(barrier), "f"(sums_[0]), "f"(sums_[1]), "f"(sums_[2]), "f"(sums_[3])
        : "memory");
    if (dim_ != 0) return;
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2, %3}, [%1];" ::"r"(
            part + 4 * kDims),
        "r"(barrier), "f"(largest_), "f"(total_)
        : "memory");
  }
#endif

  /// Writes attention's result. `first_head` is the unit's, counted through all rows.
  __device__ void finish(const AttentionArgs& args, int64_t first_head) const {
    const int size = Shape::size(args);
    const int64_t start = (first_head + head_) * size + dim_;
    const float share = total_ == 0 ? 0 : __fdividef(1, total_);  // a padding row has no keys
    const float out[] = {sums_[0] * share, sums_[1] * share, sums_[2] * share, sums_[3] * share};
    if constexpr (!Shape::kExact) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (dim_ + i < size) store_float(args.out, start + i, out[i]);
      }
    } else if (args.out.dtype == DType::bf16) {
      store_four(static_cast<BFloat16*>(args.out.data) + start, out);
    } else if (args.out.dtype == DType::f16) {
      store_four(static_cast<Float16*>(args.out.data) + start, out);
    } else {
      store_four(static_cast<float*>(args.out.data) + start, out);
    }
  }

 private:
  __device__ int offset_of(int capacity, int index) const {
    return (head_ * capacity + index) * part_floats(kDims);
  }

  int head_;
  int dim_;
  float sums_[4] = {};
  float largest_ = kLowestScore;
  float total_ = 0;
};

/// Publishes this block's stores. Returns true in the one of two or more blocks that should now merge them
/// all.
__device__ inline bool is_last_split(uint32_t* arrivals, unsigned splits) {
  __syncthreads();
  uint32_t earlier = 0;
  if (threadIdx.x == 0) {  // the count wraps to 0, ready for the next launch
#if defined(__CUDACC__)
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(arrivals), "r"(splits - 1)
                 : "memory");
#else
    earlier = atomicInc(arrivals, splits - 1);
#endif
  }
  return __syncthreads_or(earlier == splits - 1) != 0;
}

}  // namespace treadle::cuda::attention::decode
