#include <treadle/ops/training/attenders.hpp>

#include <cmath>

#include <treadle/core/steady_threads.hpp>
#include <treadle/kernels/cuda_backend/streams.hpp>
#include <treadle/kernels/training.hpp>
#include <treadle/ops/flash_attention.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/tensor/iterator.hpp>

namespace treadle::detail {
namespace {

namespace on_cpu {

kernels::HeadRows rows_of(const Tensor& x) { return {x.raw_data(), x.stride(0)}; }

/// Calls `run` with the kernel's arguments, while their workspace lives.
void with_args(const Qkv& in, const Documents& documents, const Tensor& out, const auto& run) {
  kernels::DocumentAttentionArgs args = {in.q.dtype(),
                                         rows_of(in.q),
                                         rows_of(in.k),
                                         rows_of(in.v),
                                         rows_of(out),
                                         static_cast<int>(in.q.size(1)),
                                         static_cast<int>(in.k.size(1)),
                                         static_cast<int>(in.q.size(2)),
                                         documents.starts.data<int32_t>(),
                                         static_cast<int>(documents.starts.numel() - 1),
                                         documents.longest,
                                         documents.scale,
                                         documents.soft_cap.value_or(0),
                                         documents.window};
  const SteadyThreadCount steady;
  const Tensor workspace = Tensor::empty({cpu::workspace_size(args)});
  args.workspace = workspace.data<float>();
  run(args);
}

Attended attend(const Qkv& in, const Documents& documents) {
  const Tensor out = empty_like(in.q);
  with_args(in, documents, out, [](const auto& args) { cpu::run(args); });
  return {out};
}

void differentiate(const Qkv& in, const Documents& documents, const Attended& /*result*/,
                   const Tensor& of_out, const Qkv& grads) {
  const int64_t group = in.q.size(1) / in.k.size(1);
  const Tensor shares = Tensor::empty({in.k.size(0), 2, in.k.size(1), group, in.k.size(2)});
  with_args(in, documents, of_out, [&](const auto& args) {
    cpu::run(kernels::DocumentAttentionGradientArgs{args, rows_of(grads.q), shares.data<float>()});
  });
  const Tensor totals = group == 1 ? shares.squeeze(3) : sum(shares, {3});
  grads.k.copy_(totals.select(1, 0));
  grads.v.copy_(totals.select(1, 1));
}

}  // namespace on_cpu

namespace flash {

Tensor as_batch(const Tensor& x) { return x.transpose(0, 1).unsqueeze(0); }

cuda::Attention problem_for(const Qkv& in, const Documents& documents, const Attended& result) {
  cuda::Attention problem = attention_problem(as_batch(in.q), as_batch(in.k), as_batch(in.v),
                                              as_batch(result.out), result.log_sums);
  const int32_t* starts = documents.starts.data<int32_t>();
  problem.scale = documents.scale;
  problem.causal = true;
  problem.window = documents.window < documents.longest ? documents.window : 0;
  problem.packing = {static_cast<int>(documents.starts.numel() - 1), starts, starts, documents.longest,
                     documents.longest};
  return problem;
}

Attended attend(const Qkv& in, const Documents& documents) {
  Attended result = {empty_like(in.q), Tensor::empty({in.q.size(1), in.q.size(0)}, DType::f32, Device::cuda)};
  cuda::run(problem_for(in, documents, result));
  return result;
}

void differentiate(const Qkv& in, const Documents& documents, const Attended& result, const Tensor& of_out,
                   const Qkv& grads) {
  run_attention_backward({problem_for(in, documents, result), heads_of(as_batch(of_out)),
                          heads_of(as_batch(grads.q)), heads_of(as_batch(grads.k)),
                          heads_of(as_batch(grads.v))});
}

}  // namespace flash

namespace composed {

/// Some queries, and the keys that are near enough for them to see.
struct Strip {
  Qkv of(const Qkv& all) const {
    return {all.q.slice(0, top, end), all.k.slice(0, first_key, end), all.v.slice(0, first_key, end)};
  }

  /// The definition.
  Tensor attend(const Qkv& own, const Documents& documents) const {
    const Device device = own.q.device();
    const Tensor queries = arange(top, end, 1, DType::i32, device).unsqueeze(1);
    const Tensor keys = arange(first_key, end, 1, DType::i32, device);
    const Tensor starts = amax(where(le(documents.starts, queries), documents.starts, 0), {1}, true);
    const Tensor visible = le(keys, queries) & ge(keys, starts) & gt(keys, queries - documents.window);
    const auto by_head = [&](const Tensor& x) {
      return repeat_interleave(x.to(DType::f32).transpose(0, 1), own.q.size(1) / x.size(1), 0);
    };
    Tensor scores = matmul(by_head(own.q), by_head(own.k).transpose(1, 2)) * documents.scale;
    if (const auto cap = documents.soft_cap) scores = tanh(scores / *cap) * *cap;
    return matmul(softmax(where(visible, scores, -INFINITY), -1), by_head(own.v)).transpose(0, 1);
  }

  int64_t top;
  int64_t end;
  int64_t first_key;
};

void for_each_strip(int64_t rows, const Documents& documents, const auto& visit) {
  constexpr int64_t kRows = 512;
  for (int64_t top = 0; top < rows; top += kRows)
    visit(Strip{top, std::min(top + kRows, rows), std::max<int64_t>(top - documents.window + 1, 0)});
}

Attended attend(const Qkv& in, const Documents& documents) {
  const Tensor out = empty_like(in.q);
  for_each_strip(out.size(0), documents, [&](const Strip& strip) {
    out.slice(0, strip.top, strip.end).copy_(strip.attend(strip.of(in), documents));
  });
  return {out};
}

void differentiate(const Qkv& in, const Documents& documents, const Attended& /*result*/,
                   const Tensor& of_out, const Qkv& grads) {
  const auto zeros = [&] { return Tensor::zeros(in.k.shape(), DType::f32, in.k.device()); };
  const Qkv sums = {grads.q, zeros(), zeros()};
  for_each_strip(of_out.size(0), documents, [&](const Strip& strip) {
    Qkv own = strip.of(in);
    for (Tensor* x : {&own.q, &own.k, &own.v}) *x = x->to(DType::f32).detach().requires_grad_();
    const EnableGrad enabled;
    strip.attend(own, documents).backward(of_out.slice(0, strip.top, strip.end).to(DType::f32));
    const Qkv places = strip.of(sums);
    places.q.copy_(own.q.grad());
    places.k += own.k.grad();
    places.v += own.v.grad();
  });
  grads.k.copy_(sums.k);
  grads.v.copy_(sums.v);
}

}  // namespace composed

}  // namespace

const Attender& attender_for(const Tensor& like, int head_size, const Documents& documents) {
  static constexpr Attender kOnCpu = {on_cpu::attend, on_cpu::differentiate};
  static constexpr Attender kFlash = {flash::attend, flash::differentiate};
  static constexpr Attender kComposed = {composed::attend, composed::differentiate};
  if (like.device() == Device::cpu) return kOnCpu;
  const bool has_kernels = like.dtype() == DType::bf16 && !documents.soft_cap && head_size % 8 == 0 &&
                           (head_size <= 128 || cuda::architecture() >= 80);
  return has_kernels ? kFlash : kComposed;
}

}  // namespace treadle::detail
