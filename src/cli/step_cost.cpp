#include <cli/step_cost.hpp>

namespace treadle::cli {

std::vector<const PackedMatrix*> matrices_of(const Decoder& model) {
  std::vector<const PackedMatrix*> all = {&model.head.weight};
  for (const DecoderBlock& block : model.blocks) {
    all.insert(all.end(),
               {&block.qkv.weight, &block.attention_output.weight, &block.up.weight, &block.down.weight});
  }
  return all;
}

StepCost::StepCost(const Engine& engine, double sequences, double cached, double tokens) {
  const ModelSpec& spec = engine.model().spec;
  const auto per_row = [&](const LinearSpec& linear) {
    return 2 * sequences * static_cast<double>(linear.outputs() * linear.inputs);
  };
  const auto seen = [](const BlockSpec& block, double keys) {
    return block.window ? std::min<double>(keys, *block.window) : keys;
  };
  const double key_bytes =  // with its value, in one layer
      static_cast<double>(engine.cache_layout().page_bytes()) / kPageTokens / engine.cache_layout().layers;
  products.operations = per_row(spec.head);
  for (const BlockSpec& block : spec.blocks) {
    const double rows = &block == &spec.blocks.back() ? 1 : tokens;  // that get past its keys and values
    products.operations += tokens * per_row(block.qkv) +
                           rows * (per_row(block.attention_output) + per_row(block.up) + per_row(block.down));
    attention.operations +=
        4 * sequences * rows * seen(block, cached + tokens / 2) * spec.heads * spec.head_size;
    attention.bytes += sequences * seen(block, cached) * key_bytes;
  }
  for (const PackedMatrix* matrix : matrices_of(engine.model()))
    products.bytes += static_cast<double>(matrix->nbytes());
}

}  // namespace treadle::cli
