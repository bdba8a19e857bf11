#include <treadle/ops/training/products.hpp>

#include <treadle/ops/cuda_gemm.hpp>
#include <treadle/ops/matmul.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle::detail {
namespace {

void multiply_on_gpu(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias,
                     const Tensor& addend) {
  run_gemm({.precision = cuda::precision_of(a.dtype()),
            .rows = a.size(0),
            .columns = b.size(0),
            .depth = a.size(1),
            .a = {a.raw_data(), a.stride(0), a.stride(1)},
            .b = {b.raw_data(), b.stride(0), b.stride(1)},
            .out = buffer_of(out),
            .bias = data_or_null<float>(bias),
            .residual = buffer_of(addend)});
}

}  // namespace

Tensor product_plus(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& addend) {
  if (a.device() == Device::cuda) {
    Tensor out = Tensor::empty({a.size(0), b.size(0)}, a.dtype(), Device::cuda);
    multiply_on_gpu(out, a, b, bias, addend);
    return out;
  }
  Tensor out = linear(a.detach(), b.detach(), bias.defined() ? bias.detach().to(a.dtype()) : bias);
  if (addend.defined()) map_elements(MapOp::add, out, out.dtype(), {out, addend});
  return out;
}

void accumulate_product(const Tensor& sums, const Tensor& a, const Tensor& b) {
  if (sums.device() == Device::cuda) return multiply_on_gpu(sums, a, b, {}, sums);
  constexpr int64_t kSlabRows = 1536;  // few enough to be added while they are still in the cache
  for (int64_t top = 0; top < a.size(0); top += kSlabRows) {
    const Tensor slab = sums.slice(0, top, top + kSlabRows);
    map_elements(MapOp::add, slab, DType::f32,
                 {slab, product_plus(a.detach().slice(0, top, top + kSlabRows), b)});
  }
}

}  // namespace treadle::detail
