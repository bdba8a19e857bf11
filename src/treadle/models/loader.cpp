#include <treadle/models/loader.hpp>

#include <algorithm>
#include <functional>
#include <map>

#include <treadle/core/check.hpp>
#include <treadle/core/units.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/quantize.hpp>
#include <treadle/ops/random.hpp>

namespace treadle {
namespace {

using ChooseFormat = std::function<WeightFormat(const TensorSpec&)>;

/// As Checkpoint::read, but floats may be on any device.
using Read = std::function<void(const TensorSpec&, WeightFormat, const RowSink&)>;

class Builder {
 public:
  Builder(const ModelSpec& spec, const ChooseFormat& choose, Device device, Read read)
      : spec_(spec), device_(device), read_(std::move(read)) {
    for (const TensorSpec& tensor : spec.tensors()) plan_[tensor.name] = {tensor, choose(tensor)};
  }

  Decoder build() const {
    check_room();
    Decoder model{.spec = spec_, .token_embedding = {matrix(spec_.token_embedding)}};
    if (spec_.rotary_frequencies.empty()) {
      model.position_embedding = {matrix(spec_.position_embedding)};
    } else {
      model.rotary_frequencies = Tensor::from_vector(spec_.rotary_frequencies, device_);
    }
    if (!spec_.sliding_rotary_frequencies.empty())
      model.sliding_rotary_frequencies = Tensor::from_vector(spec_.sliding_rotary_frequencies, device_);
    for (const BlockSpec& block : spec_.blocks) {
      // Made first: GCC 12 destroys a member in nested braces twice if a later one throws.
      const HeadNorms head_norms = {norm_weight(block.query_norm, spec_.head_size),
                                    norm_weight(block.key_norm, spec_.head_size), spec_.norm_epsilon};
      model.blocks.push_back({.attention_norm = norm(block.attention_norm),
                              .qkv = linear(block.qkv),
                              .head_norms = head_norms,
                              .attention_output = linear(block.attention_output),
                              .attention_post_norm = norm(block.attention_post_norm),
                              .mlp_norm = norm(block.mlp_norm),
                              .up = linear(block.up),
                              .down = linear(block.down),
                              .mlp_post_norm = norm(block.mlp_post_norm)});
    }
    model.final_norm = norm(spec_.final_norm);
    model.head = spec_.tied ? nn::PackedLinear{model.token_embedding.weight} : linear(spec_.head);
    return model;
  }

 private:
  /// Where a part's rows go in the merged weight.
  struct Placement {
    int64_t first;
    int64_t step;
  };

  struct Planned {
    TensorSpec tensor;
    WeightFormat format;
  };

  Placement place(const LinearSpec& linear, int64_t part) const {
    const auto format_of = [&](int i) { return plan_.at(linear.weight(linear.parts[i]).name).format; };
    if (linear.gated && format_of(0) == format_of(1)) return {part, 2};
    int64_t first = 0;
    for (int64_t earlier = 0; earlier < part; ++earlier) first += linear.parts[earlier].outputs;
    return {first, 1};
  }

  // The host would not refuse the allocations: the process would be killed while filling them.
  void check_room() const {
    spec_.parameter_count();  // refuses sizes whose sum could overflow
    const int64_t needed = bytes_with([&](const TensorSpec& tensor) { return plan_.at(tensor.name).format; });
    const int64_t available = available_bytes(device_);
    if (needed <= available) return;
    fail<OutOfMemoryError>("the model needs {}, but {} has {} free; {}", format_bytes(needed), device_,
                           format_bytes(available), advice_for(available));
  }

  int64_t bytes_with(const ChooseFormat& choose) const {
    int64_t bytes = 0;
    for (const auto& [name, planned] : plan_)
      bytes += info_of(choose(planned.tensor)).bytes_for(planned.tensor.shape.element_count());
    return bytes;
  }

  /// The finest weights that leave a tenth for the KV cache and the activations.
  std::string advice_for(int64_t available) const {
    int64_t bytes = 0;
    for (const Weights weights :
         {Weights::bf16, Weights::q8_0, Weights::q6_k, Weights::q4_k_m, Weights::q4_0}) {
      bytes = bytes_with(std::bind_front(choose_format, weights, std::cref(spec_)));
      if (bytes <= available - available / 10)
        return fmt::format("--weights {} would fit, at {}", weights, format_bytes(bytes));
    }
    return fmt::format("even --weights q4_0 takes {} and leaves no room to run, so use a smaller model",
                       format_bytes(bytes));
  }

  PackedMatrix matrix(const LinearSpec& linear) const {
    std::vector<const Planned*> planned;
    std::vector<PackedMatrix::Part> parts;
    for (const LinearSpec::Part& part : linear.parts) {
      planned.push_back(&plan_.at(linear.weight(part).name));
      parts.push_back({part.outputs, planned.back()->format});
    }
    PackedMatrix packed(parts, linear.inputs, device_);
    const bool is_in_block = planned.front()->tensor.layer.has_value();
    TREADLE_CHECK(!spec_.overflows_f16 || !is_in_block || packed.input_dtype() != DType::f16,
                  "{} cannot run with f16 weights on {}, because its activations would overflow f16; ask for "
                  "bf16 or f32 weights",
                  spec_.family, device_);
    for (int64_t part = 0; part < std::ssize(parts); ++part) {
      Placement next = place(linear, part);
      read_(planned[part]->tensor, parts[part].format, [&](const Tensor& rows) {
        packed.write_rows(rows, next.first, next.step);
        next.first += rows.size(0) * next.step;
      });
    }
    return packed;
  }

  nn::PackedLinear linear(const LinearSpec& linear) const {
    nn::PackedLinear layer{matrix(linear)};
    if (!linear.has_bias) return layer;
    layer.bias = Tensor::empty({linear.outputs()}, DType::f32, device_);
    for (int64_t part = 0; part < std::ssize(linear.parts); ++part) {
      const auto [first, step] = place(linear, part);
      const Tensor values = vector(LinearSpec::bias(linear.parts[part]));
      layer.bias.slice(0, first, first + values.numel() * step, step).copy_(values);
    }
    return layer;
  }

  Norm norm(const std::string& name) const {
    if (name.empty()) return {};
    return {norm_weight(name, spec_.width),
            spec_.centered_norms ? vector({name + ".bias", {spec_.width}}) : Tensor(), spec_.norm_epsilon,
            spec_.centered_norms};
  }

  Tensor norm_weight(const std::string& name, int64_t size) const {
    if (name.empty()) return {};
    const Tensor stored = vector({name + ".weight", {size}});
    return spec_.norm_offset == 0 ? stored : stored + spec_.norm_offset;
  }

  /// Always a copy, so that the model does not depend on its files once loaded.
  Tensor vector(const TensorSpec& stored) const {
    const Tensor values = Tensor::empty(stored.shape, DType::f32, device_);
    read_(plan_.at(stored.name).tensor, WeightFormat::f32, [&](const Tensor& whole) { values.copy_(whole); });
    return values;
  }

  const ModelSpec& spec_;
  Device device_;
  Read read_;
  std::map<std::string, Planned> plan_;
};

}  // namespace

Decoder load_decoder(const Checkpoint& checkpoint, std::optional<Weights> weights, Device device) {
  const auto choose = [&](const TensorSpec& tensor) { return checkpoint.format(tensor, weights); };
  return Builder(checkpoint.spec(), choose, device, std::bind_front(&Checkpoint::read, &checkpoint)).build();
}

Decoder random_decoder(const ModelSpec& spec, Weights weights, Device device, float deviation) {
  uint64_t seed = 0;
  std::map<std::pair<WeightFormat, int64_t>, Tensor> blocks;  // by format and columns
  const auto draw = [&](const TensorSpec& tensor, WeightFormat format, int64_t rows) {
    Shape shape = tensor.row_shape();
    shape[0] = rows;
    if (!has_blocks(format)) {
      const double mean = tensor.is_norm_weight() ? 1 - spec.norm_offset : 0;
      return normal(mean, deviation, shape, seed++, is_quantized(format) ? DType::bf16 : stored_dtype(format),
                    device);
    }
    Tensor& known = blocks[{format, tensor.columns()}];
    if (!known.defined() || known.size(0) < rows)
      known = quantize(normal(0, deviation, shape, seed++), format);
    return known.narrow(0, 0, rows);
  };
  const auto read = [&](const TensorSpec& tensor, WeightFormat format, const RowSink& sink) {
    const int64_t step = slice_rows(spec, tensor);
    for (int64_t left = tensor.rows(); left > 0; left -= step)
      sink(draw(tensor, format, std::min(step, left)));
  };
  return Builder(spec, std::bind_front(choose_format, weights, std::cref(spec)), device, read).build();
}

}  // namespace treadle
