// The skinny product's epilogue. Unlike the GEMM's, it works out all that it can before the sums exist.
#pragma once

#include <treadle/kernels/cuda/memory.cuh>
#include <treadle/kernels/math/scalar.hpp>

namespace treadle::cuda::skinny {

/// Two neighbouring outputs of a row.
template <bool kHasRowScales>
class OutputPair {
 public:
  __device__ OutputPair(const kernels::LinearArgs& args, int row, int output) {
    const int outputs = static_cast<int>(args.weight.rows);
    has_first_ = output < outputs, has_second_ = output + 1 < outputs;
    offset_ = (row * outputs + output) >> int{args.gated};
    bias_ = load(args.bias, output, has_second_, 0);
    if (kHasRowScales) scales_ = load(args.weight.row_scales, output, has_second_, 1);
    has_second_ &= !args.gated;
  }

  __device__ void load_residual(const kernels::LinearArgs& args) {
    residual_ = load(args.residual, offset_, has_second_, 0);
  }

  __device__ void write(const kernels::LinearArgs& args, float2 sums) const {
    float2 y = {fmaf(sums.x, scales_.x, bias_.x), fmaf(sums.y, scales_.y, bias_.y)};
    if (args.activation != Activation::identity) {
      scalar::visit_activation<float>(args.activation, [&]<class Formula>(Formula) {
        y = {Formula::value(y.x), args.gated ? y.y : Formula::value(y.y)};
      });
    }
    y = {fmaf(y.x, args.gated ? y.y : 1, residual_.x), y.y + residual_.y};
    if (args.out.dtype == DType::f32) return store<float>(args, y.x, y.y);
    const uint32_t pair =
        args.out.dtype == DType::bf16 ? pack_pair<BFloat16>(y.x, y.y) : pack_pair<Float16>(y.x, y.y);
    store<uint16_t>(args, pair, pair >> 16);
  }

 private:
  __device__ float2 load(const float* from, int offset, bool both, float absent) const {
    return {from != nullptr && has_first_ ? from[offset] : absent,
            from != nullptr && both ? from[offset + 1] : absent};
  }

  template <class T>
  __device__ void store(const kernels::LinearArgs& args, T first, T second) const {
    T* to = static_cast<T*>(args.out.data) + offset_;
    if (has_first_) to[0] = first;
    if (has_second_) to[1] = second;
  }

  bool has_first_, has_second_;
  int offset_;
  float2 bias_, residual_, scales_ = {1, 1};
};

}  // namespace treadle::cuda::skinny
