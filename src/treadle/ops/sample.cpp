#include <treadle/ops/sample.hpp>

#include <treadle/kernels/launch.hpp>
#include <treadle/ops/arguments.hpp>

namespace treadle {

Tensor sample(const Tensor& logits, const Tensor& requests, const Tensor& feed, const Tensor& out) {
  const Device device = logits.device();
  const detail::Arguments arguments("sample", device);
  arguments.expect_device("requests", requests.device());
  arguments.expect_device("feed", feed.device());
  TREADLE_CHECK(logits.dim() == 2 && logits.size(1) > 0 && logits.strides()[1] == 1,
                "sample: logits must be a matrix with dense rows, not {} with strides {}", logits.shape(),
                logits.strides());
  const int64_t count = requests.nbytes() / int64_t{sizeof(SampleRequest)};
  TREADLE_CHECK(feed.is_contiguous() && feed.numel() >= count, "sample: feed needs room for {} tokens",
                count);

  const Tensor scratch =
      Tensor::empty({count, device == Device::cpu ? 2 : 1, logits.size(1)}, DType::f32, device);
  if (out.defined()) arguments.expect_device("out", out.device());
  Tensor tokens = out.defined() ? out.narrow(0, 0, count) : Tensor::empty({count}, DType::i32, device);
  TREADLE_CHECK(tokens.is_contiguous(), "sample: out must be contiguous");
  if (count == 0) return tokens;
  kernels::launch(device,
                  kernels::SampleArgs{.logits = logits.data<float>(),
                                      .row_stride = logits.strides()[0],
                                      .vocabulary = static_cast<int>(logits.size(1)),
                                      .requests = static_cast<const SampleRequest*>(requests.raw_data()),
                                      .count = static_cast<int>(count),
                                      .scratch = scratch.data<float>(),
                                      .tokens = tokens.data<int32_t>(),
                                      .feed = feed.data<int32_t>()});
  return tokens;
}

}  // namespace treadle
