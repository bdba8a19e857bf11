// How Python names a model, and the format of its weights.
#pragma once

#include <fmt/format.h>

#include <filesystem>
#include <variant>

#include <treadle/models/weights.hpp>

namespace treadle::python {

using ModelName = std::variant<std::string, std::filesystem::path>;
using WeightsName = std::variant<DType, std::string>;

inline std::string model_named(const ModelName& name) {
  return std::visit([](const auto& either) { return std::string(either); }, name);
}

inline std::optional<Weights> weights_named(const std::optional<WeightsName>& name) {
  if (!name) return std::nullopt;
  return parse_weights("weights",
                       std::visit([](const auto& either) { return fmt::to_string(either); }, *name));
}

}  // namespace treadle::python
