#include <treadle/ops/training/head_loss.hpp>

#include <treadle/kernels/training.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/ops/training/products.hpp>
#include <treadle/tensor/iterator.hpp>

namespace treadle {
namespace {

/// Each chunk reads the head twice and passes over its gradient once, so they are as large as is affordable.
int64_t chunk_rows(const Tensor& x, int64_t width) {
  const int64_t budget = x.device() == Device::cuda ? 1 << 30 : 1 << 27;
  const int64_t chunks = ceil_div(x.size(0) * width * size_of(x.dtype()), budget);
  return round_up(ceil_div(x.size(0), chunks), 128);
}

}  // namespace

HeadLoss head_loss(const Tensor& x, const TrainingWeight& head, const Tensor& targets,
                   const HeadLossOptions& options) {
  const NoGrad no_grad;
  const Tensor matrix = head.values();
  const Tensor losses = Tensor::empty({x.size(0)}, DType::f32, x.device());
  std::vector<Tensor> of_chunks;
  for (int64_t top = 0, step = chunk_rows(x, matrix.size(0)); top < x.size(0); top += step) {
    const Tensor chunk = x.slice(0, top, top + step);
    const Tensor logits = detail::product_plus(chunk, matrix);
    kernels::launch(x.device(), kernels::LogitLossArgs{.logits = buffer_of(logits),
                                                       .rows = logits.size(0),
                                                       .width = logits.size(1),
                                                       .classes = options.classes,
                                                       .targets = targets.data<int32_t>() + top,
                                                       .soft_cap = options.soft_cap.value_or(0),
                                                       .losses = losses.data<float>() + top,
                                                       .writes_gradient = options.gradient_scale.has_value(),
                                                       .scale = options.gradient_scale.value_or(0)});
    if (!options.gradient_scale) continue;
    of_chunks.push_back(detail::product_plus(logits, matrix.t()));
    if (head.gradient.defined()) head.accumulate_gradient(logits, chunk);
  }
  if (!options.gradient_scale) return {sum(losses)};
  if (head.on_gradient) head.on_gradient();
  return {sum(losses), cat(of_chunks)};
}

}  // namespace treadle
