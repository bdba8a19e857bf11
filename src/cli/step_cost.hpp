// The work in one step of a model that no implementation could skip.
#pragma once

#include <vector>

#include <cli/ceilings.hpp>
#include <treadle/engine/engine.hpp>

namespace treadle::cli {

struct Cost {
  double bytes = 0;
  double operations = 0;

  double seconds(const Ceilings& ceilings) const {
    return std::max(bytes / ceilings.read_bytes, operations / ceilings.operations);
  }
};

struct StepCost {
  /// For `tokens` new tokens in each of `sequences`, after `cached`, with logits for the last.
  StepCost(const Engine& engine, double sequences, double cached, double tokens);

  Cost total() const {
    return {products.bytes + attention.bytes, products.operations + attention.operations};
  }

  Cost products;
  Cost attention;
};

/// Every matrix that a step multiplies by.
std::vector<const PackedMatrix*> matrices_of(const Decoder& model);

}  // namespace treadle::cli
