#include <treadle/ops/attention.hpp>

#include <treadle/core/steady_threads.hpp>
#include <treadle/kernels/cuda_backend/timeline.hpp>
#include <treadle/kernels/launch.hpp>
#include <treadle/ops/arguments.hpp>
#include <treadle/ops/training/attention.hpp>
#include <treadle/tensor/iterator.hpp>

namespace treadle {

Tensor attention(const Tensor& qkv, const Batch& batch, const AttentionOptions& options) {
  const Device device = qkv.device();
  const KvLayout& cache = batch.cache;
  const detail::Arguments arguments("attention", device);
  arguments.expect_model_dtype("qkv", qkv.dtype());
  arguments.expect_model_dtype("the cache", cache.dtype);
  TREADLE_CHECK(cache.head_size > 0 && cache.head_size % 2 == 0 && cache.head_size <= kernels::kMaxHeadSize,
                "attention: the head size must be even and at most {}, not {}", kernels::kMaxHeadSize,
                cache.head_size);
  TREADLE_CHECK(cache.kv_heads > 0 && options.heads > 0 && options.heads % cache.kv_heads == 0,
                "attention: {} heads cannot share {} KV heads evenly", options.heads, cache.kv_heads);
  TREADLE_CHECK(cache.page_bytes() <= INT32_MAX, "attention: a page of the cache must be under 2 GiB");
  TREADLE_CHECK(options.layer >= 0 && options.layer < cache.layers, "attention: the cache has no layer {}",
                options.layer);
  TREADLE_CHECK(options.scale > 0 && options.window.value_or(1) > 0 && options.soft_cap.value_or(1) > 0,
                "attention: the scale, the window and the soft cap must be above zero");
  TREADLE_CHECK(options.norms.query_weight.defined() == options.norms.key_weight.defined(),
                "attention: queries and keys must both have a norm, or neither");

  const cuda::Label label({"attention"});
  if (!batch.pages.defined()) return document_attention(qkv, batch, options);

  const int64_t rows = batch.positions.numel();
  const int64_t size = cache.head_size;
  const Tensor input =
      arguments.dense("qkv", qkv, {rows, (options.heads + int64_t{2} * cache.kv_heads) * size},
                      device == Device::cpu ? DType::f32 : qkv.dtype());
  const Tensor table = arguments.dense("rotary_table", options.rotary_table, {rows, size});
  const Tensor query_weight = arguments.dense("the queries' norm", options.norms.query_weight, {size});
  const Tensor key_weight = arguments.dense("the keys' norm", options.norms.key_weight, {size});
  const Tensor positions = arguments.dense("positions", batch.positions, {rows}, DType::i32);
  const Tensor page_starts = arguments.dense("page_starts", batch.page_starts, {rows}, DType::i32);
  const Tensor pages = arguments.dense("pages", batch.pages, {batch.pages.numel()}, DType::i64);
  const Tensor starts =
      arguments.dense("sequence_starts", batch.sequence_starts, {batch.sequence_starts.numel()}, DType::i32);
  const Tensor out = Tensor::empty({rows, options.heads * size}, input.dtype(), device);

  kernels::AttentionArgs args = {
      .qkv = buffer_of(input),
      .out = buffer_of(out),
      .rows = static_cast<int>(rows),
      .heads = options.heads,
      .scale = options.scale,
      .soft_cap = options.soft_cap.value_or(0),
      .window = options.window.value_or(INT32_MAX),
      .norms = {data_or_null<float>(query_weight), data_or_null<float>(key_weight), options.norms.epsilon},
      .rotary_table = data_or_null<float>(table),
      .cache = cache,
      .layer = options.layer,
      .positions = positions.data<int32_t>(),
      .page_starts = page_starts.data<int32_t>(),
      .pages = static_cast<void* const*>(pages.raw_data()),
      .sequence_starts = starts.data<int32_t>(),
      .sequences = static_cast<int>(starts.numel() - 1),
      .longest_sequence = batch.longest_sequence};
  if (rows > 0) {
    const SteadyThreadCount steady;
    const int64_t floats = device == Device::cuda ? cuda::workspace_size(args) : cpu::workspace_size(args);
    const Tensor workspace = floats > 0 ? Tensor::empty({floats}, DType::f32, device) : Tensor();
    args.workspace = data_or_null<float>(workspace);
    kernels::launch(device, args);
  }
  return out.to(qkv.dtype());
}

Tensor rotary_table(const Tensor& positions, const Tensor& frequencies) {
  const detail::Arguments arguments("rotary_table", positions.device());
  const Tensor rows = arguments.dense("positions", positions, {positions.numel()}, DType::i32);
  const Tensor columns = arguments.dense("frequencies", frequencies, {frequencies.numel()});
  Tensor table = Tensor::empty({rows.numel(), 2 * columns.numel()}, DType::f32, rows.device());
  if (table.numel() == 0) return table;
  kernels::launch(table.device(),
                  kernels::RotaryArgs{rows.data<int32_t>(), rows.numel(), columns.data<float>(),
                                      columns.numel(), table.data<float>()});
  return table;
}

}  // namespace treadle
