#include <treadle/ops/training/products.hpp>

#include <treadle/core/steady_threads.hpp>
#include <treadle/kernels/training.hpp>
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

void multiply_on_cpu(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias,
                     const Tensor& addend) {
  const Tensor rows = dense_as(a, a.dtype());
  kernels::AddingGemmArgs args = {{.batch = 1,
                                   .rows = a.size(0),
                                   .columns = b.size(0),
                                   .depth = a.size(1),
                                   .a = {buffer_of(rows), {0, a.size(1), 1}},
                                   .b = {buffer_of(b), {0, b.stride(1), b.stride(0)}},
                                   .bias = data_or_null<float>(bias),
                                   .out = out.raw_data()},
                                  buffer_of(addend)};
  const SteadyThreadCount steady;
  const Tensor workspace = Tensor::empty({cpu::workspace_bytes(args)}, DType::u8);
  args.product.workspace = workspace.raw_data();
  cpu::run(args);
}

}  // namespace

Tensor product_plus(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& addend) {
  const bool on_cpu = a.device() == Device::cpu;
  // matmul knows when the CPU does better to swap the operands, as it does for an adapter's gradients.
  if (on_cpu && !bias.defined() && !addend.defined()) return matmul(a.detach(), b.detach().t());
  Tensor out = Tensor::empty({a.size(0), b.size(0)}, a.dtype(), a.device());
  (on_cpu ? multiply_on_cpu : multiply_on_gpu)(out, a, b, bias, addend);
  return out;
}

void accumulate_product(const Tensor& sums, const Tensor& a, const Tensor& b) {
  if (sums.device() == Device::cuda) return multiply_on_gpu(sums, a, b, {}, sums);
  constexpr int64_t kSlabRows = 1536;  // few enough that their dense copy stays in the cache
  for (int64_t top = 0; top < a.size(0); top += kSlabRows) {
    const Tensor slab = sums.slice(0, top, top + kSlabRows);
    multiply_on_cpu(slab, a.slice(0, top, top + kSlabRows), b, {}, slab);
  }
}

}  // namespace treadle::detail
