#include <treadle/engine/sampling.hpp>

#include <treadle/core/check.hpp>

namespace treadle {
namespace {

void expect_between(const char* name, float value, float least, float most) {
  if (!(value >= least && value <= most)) {
    fail<OptionError>("{} must be between {} and {}, not {}", name, least, most, value);
  }
}

}  // namespace

void Sampling::validate() const {
  expect_between("temperature", temperature, 0, kMaxTemperature);
  if (top_k < 0) fail<OptionError>("top_k must be positive, or 0 to keep every token, not {}", top_k);
  expect_between("top_p", top_p, 0, 1);
  expect_between("min_p", min_p, 0, 1);
  expect_between("repetition_penalty", repetition_penalty, 0.01F, 100);
  expect_between("presence_penalty", presence_penalty, -100, 100);
  expect_between("frequency_penalty", frequency_penalty, -100, 100);
  for (const auto& [token, bias] : logit_bias) expect_between("logit_bias", bias, -100, 100);
}

}  // namespace treadle
