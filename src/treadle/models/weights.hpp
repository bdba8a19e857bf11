// What a user may ask for with --weights, and the format that each matrix then takes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <treadle/core/weight_format.hpp>

namespace treadle {

struct ModelSpec;
struct TensorSpec;

/// A format's name applies to every matrix. q4_k_m is q4_k with the sensitive matrices finer.
enum class Weights { f32, bf16, f16, q8_0, q4_0, q4_k_m, q6_k, fp8 };

struct WeightsInfo {
  Weights weights;
  std::string_view name;
  WeightFormat usual;
  uint32_t gguf_file_type;
};

inline constexpr WeightsInfo kAllWeights[] = {
    {Weights::f32, "f32", WeightFormat::f32, 0},     {Weights::bf16, "bf16", WeightFormat::bf16, 32},
    {Weights::f16, "f16", WeightFormat::f16, 1},     {Weights::q8_0, "q8_0", WeightFormat::q8_0, 7},
    {Weights::q4_0, "q4_0", WeightFormat::q4_0, 2},  {Weights::q4_k_m, "q4_k_m", WeightFormat::q4_k, 15},
    {Weights::q6_k, "q6_k", WeightFormat::q6_k, 18}, {Weights::fp8, "fp8", WeightFormat::fp8, kNotInGguf}};

constexpr const WeightsInfo& info_of(Weights weights) { return kAllWeights[static_cast<int>(weights)]; }
constexpr std::string_view format_as(Weights weights) { return info_of(weights).name; }

/// For f32, bf16 and f16.
constexpr Weights plain_weights(DType dtype) { return static_cast<Weights>(plain_format(dtype)); }

/// "auto|f32|...".
std::string weights_names();

/// Takes a name in any case, or "auto" for nothing. Throws an OptionError that starts with `option`.
std::optional<Weights> parse_weights(std::string_view option, std::string_view name);

/// Norms and biases are always f32.
WeightFormat choose_format(Weights weights, const ModelSpec& spec, const TensorSpec& tensor);

}  // namespace treadle
