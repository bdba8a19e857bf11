#include <treadle/models/training_loader.hpp>

#include <cmath>

#include <treadle/core/check.hpp>
#include <treadle/core/units.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/random.hpp>
#include <treadle/ops/training/linear.hpp>

namespace treadle {
namespace {

/// Each parameter starts on a multiple of this, and the vocabulary is padded to one, so that the rows of
/// logits are aligned too.
constexpr int64_t kParameterAlignment = 64;

int64_t aligned(int64_t count) { return round_up(count, kParameterAlignment); }

bool is_named(const std::string& module, const std::string& target) {
  return module == target || module.ends_with("." + target);
}

std::vector<const LinearSpec*> projections_of(const ModelSpec& spec) {
  std::vector<const LinearSpec*> all;
  for (const BlockSpec& block : spec.blocks)
    all.insert(all.end(), {&block.qkv, &block.attention_output, &block.up, &block.down});
  return all;
}

void check_lora(const ModelSpec& spec, const LoraOptions& lora) {
  TREADLE_CHECK(lora.rank >= 1 && lora.rank <= spec.width,
                "LoRA's rank must be from 1 to the model's width, {}, not {}", spec.width, lora.rank);
  TREADLE_CHECK(std::isfinite(lora.alpha) && lora.alpha > 0, "LoRA's alpha must be above zero, not {}",
                lora.alpha);
  std::vector<std::string> modules;
  for (const LinearSpec* linear : projections_of(spec)) {
    for (const LinearSpec::Part& part : linear->parts) modules.push_back(part.name);
  }
  for (const std::string& target : lora.targets) {
    TREADLE_CHECK(std::ranges::any_of(modules, [&](const auto& module) { return is_named(module, target); }),
                  "LoRA's target '{}' names no projection in the blocks of this model, such as {}", target,
                  modules.front());
  }
}

class TrainingBuilder {
 public:
  TrainingBuilder(const ModelSpec& spec, const WeightSource& source, const TrainableOptions& options,
                  const TrainableModel::OnGradientsReady& on_ready)
      : spec_(spec), source_(source), options_(options), on_ready_(on_ready), generator_(~options.seed) {
    for (const TensorSpec& tensor : spec.tensors()) stored_[tensor.name] = tensor;
  }

  TrainingDecoder build() && {
    allocate();
    Decoder& model = result_.decoder;
    model.spec = spec_;
    model.recomputes_blocks = options_.checkpoint_activations;
    model.token_embedding.training = matrix(spec_.token_embedding, aligned(spec_.vocabulary));
    if (spec_.rotary_frequencies.empty()) {
      model.position_embedding.training = matrix(spec_.position_embedding, spec_.context);
    } else {
      model.rotary_frequencies = Tensor::from_vector(spec_.rotary_frequencies, options_.device);
    }
    if (!spec_.sliding_rotary_frequencies.empty())
      model.sliding_rotary_frequencies =
          Tensor::from_vector(spec_.sliding_rotary_frequencies, options_.device);
    for (const BlockSpec& block : spec_.blocks) {
      DecoderBlock& layers = model.blocks.emplace_back();
      layers.attention_norm = norm(block.attention_norm);
      layers.qkv = projection(block.qkv);
      layers.head_norms = {norm(block.query_norm).weight, norm(block.key_norm).weight, spec_.norm_epsilon};
      layers.attention_output = projection(block.attention_output);
      layers.attention_post_norm = norm(block.attention_post_norm);
      layers.mlp_norm = norm(block.mlp_norm);
      layers.up = projection(block.up);
      layers.down = projection(block.down);
      layers.mlp_post_norm = norm(block.mlp_post_norm);
    }
    model.final_norm = norm(spec_.final_norm);
    model.head.training =
        spec_.tied ? model.token_embedding.training : announcing(spec_.head, aligned(spec_.vocabulary));
    if (flat().rounded.defined()) flat().rounded.copy_(flat().values);
    return std::move(result_);
  }

 private:
  optim::FlatParameters& flat() { return result_.parameters; }

  bool is_adapted(const LinearSpec::Part& part) const {
    return options_.lora &&
           (options_.lora->targets.empty() ||
            std::ranges::any_of(options_.lora->targets, std::bind_front(is_named, part.name)));
  }

  int64_t adapted_parts(const LinearSpec& linear) const {
    return std::ranges::count_if(linear.parts, [&](const auto& part) { return is_adapted(part); });
  }

  /// The dtype of a frozen matrix that is not quantised: no finer than the compute dtype, or than it is
  /// stored.
  DType frozen_dtype(WeightFormat format) const {
    return options_.compute == DType::f32 ? stored_dtype(format) : options_.compute;
  }

  void allocate() {
    spec_.parameter_count();  // refuses sizes whose sum could overflow
    int64_t vectors = 0, matrices = 0, frozen_bytes = 0;
    for (const auto& [name, tensor] : stored_) {
      const int64_t count = tensor.shape.element_count();
      const bool is_vocabulary = tensor.role == Role::token_embedding || tensor.role == Role::head;
      if (options_.lora) {
        const WeightFormat format = source_.frozen_format(tensor);
        frozen_bytes +=
            is_quantized(format) ? info_of(format).bytes_for(count) : count * size_of(frozen_dtype(format));
      } else {
        (tensor.is_matrix() ? matrices : vectors) +=
            aligned(is_vocabulary ? aligned(tensor.rows()) * tensor.columns() : count);
      }
    }
    for (const LinearSpec* linear : projections_of(spec_)) {
      if (const int64_t parts = adapted_parts(*linear); options_.lora && parts > 0)
        matrices += aligned(parts * options_.lora->rank * linear->inputs) +
                    aligned(linear->outputs() * options_.lora->rank);
    }
    const int64_t count = vectors + matrices;
    const bool rounds = options_.compute != DType::f32 && !options_.lora;

    // The host would not refuse the allocations: the process would be killed while filling them.
    const int64_t needed = frozen_bytes + count * (rounds ? 18 : 16),
                  available = available_bytes(options_.device);
    if (needed > available) {
      fail<OutOfMemoryError>(
          "the weights, gradients and optimiser need {}, but {} has {} free; use {}, or a smaller model",
          format_bytes(needed), options_.device, format_bytes(available),
          options_.lora ? "smaller weights, such as q4_k_m" : "LoRA");
    }
    const auto zeros = [&](DType dtype) { return Tensor::zeros({count}, dtype, options_.device); };
    flat() = {zeros(DType::f32), zeros(DType::f32), rounds ? zeros(options_.compute) : Tensor(), vectors};
    next_matrix_ = vectors;
  }

  /// A place among the parameters.
  struct Slot {
    int64_t first;
    Shape shape;

    Tensor in(const Tensor& flat) const {
      return flat.narrow(0, first, shape.element_count()).view(shape).detach();
    }
  };

  Slot take(const Shape& shape) {
    int64_t& next = shape.rank() == 1 ? next_vector_ : next_matrix_;
    return {std::exchange(next, next + aligned(shape.element_count())), shape};
  }

  Tensor leaf(const Slot& slot) {
    Tensor values = slot.in(flat().values).requires_grad_();
    values.set_grad(slot.in(flat().gradients));
    return values;
  }

  /// Reads tensors into `to`, one under another. `first` says where that is among the parameters, if it is.
  void fill(const Tensor& to, const std::vector<std::string>& names, std::optional<int64_t> first) {
    int64_t row = 0;
    for (const std::string& name : names) {
      const TensorSpec& tensor = stored_.at(name);
      const float offset = tensor.is_norm_weight() ? spec_.norm_offset : 0;
      if (first) result_.tensors[name] = {tensor, *first + row * to.stride(0), offset};
      source_.read(tensor, plain_format(to.dtype()), [&](const Tensor& rows) {
        to.narrow(0, row, rows.size(0)).copy_(offset == 0 ? rows : rows + offset);
        row += rows.size(0);
      });
    }
  }

  Tensor vector(const std::vector<std::string>& names) {
    int64_t size = 0;
    for (const std::string& name : names) size += stored_.at(name).rows();
    if (options_.lora) {
      Tensor values = Tensor::empty({size}, DType::f32, options_.device);
      fill(values, names, {});
      return values;
    }
    const Slot slot = take({size});
    fill(slot.in(flat().values), names, slot.first);
    return leaf(slot);
  }

  Norm norm(const std::string& name) {
    if (name.empty()) return {};
    const Tensor weight = vector({name + ".weight"});
    return {weight, spec_.centered_norms ? vector({name + ".bias"}) : Tensor(), spec_.norm_epsilon,
            spec_.centered_norms};
  }

  static std::vector<std::string> names_of(const LinearSpec& linear, const char* suffix) {
    std::vector<std::string> names(linear.parts.size());
    std::ranges::transform(linear.parts, names.begin(), [&](const auto& part) { return part.name + suffix; });
    return names;
  }

  void freeze(TrainingWeight& weight, const LinearSpec& linear, int64_t rows) {
    const std::vector<std::string> names = names_of(linear, ".weight");
    std::vector<PackedMatrix::Part> parts;
    parts.reserve(names.size());
    for (const std::string& name : names)
      parts.push_back({stored_.at(name).rows(), source_.frozen_format(stored_.at(name))});
    const WeightFormat format = parts.front().format;
    if (std::ranges::all_of(
            parts, [&](const auto& part) { return part.format == format && !is_quantized(format); })) {
      weight.dense = Tensor::zeros({rows, linear.inputs}, frozen_dtype(format), options_.device);
      return fill(weight.dense, names, {});
    }
    weight.quantized = PackedMatrix(parts, linear.inputs, options_.device);
    int64_t row = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      source_.read(stored_.at(names[i]), parts[i].format, [&](const Tensor& piece) {
        weight.quantized.write_rows(piece, row);
        row += piece.size(0);
      });
    }
  }

  /// `rows` may add padding.
  std::shared_ptr<TrainingWeight> matrix(const LinearSpec& linear, int64_t rows) {
    auto weight = std::make_shared<TrainingWeight>();
    weight->compute = options_.compute;
    if (options_.lora) {
      freeze(*weight, linear, rows);
    } else {
      const Slot slot = take({rows, linear.inputs});
      fill(slot.in(flat().values), names_of(linear, ".weight"), slot.first);
      weight->dense = slot.in(flat().rounded.defined() ? flat().rounded : flat().values);
      weight->gradient = slot.in(flat().gradients);
    }
    return weight;
  }

  /// A matrix that only one product uses, so that its gradient is complete when that has added to it.
  std::shared_ptr<TrainingWeight> announcing(const LinearSpec& linear, int64_t rows) {
    const int64_t first = next_matrix_;
    auto weight = matrix(linear, rows);
    if (!options_.lora) weight->on_gradient = std::bind_front(on_ready_, first);
    return weight;
  }

  /// As PEFT starts it: A is uniform within 1 / sqrt(inputs), and B is zero.
  Adapter adapter(const LinearSpec& linear, const LoraOptions& lora) {
    const int64_t rank = lora.rank, parts = adapted_parts(linear), inputs = linear.inputs;
    const Slot a = take({parts * rank, inputs}), b = take({linear.outputs(), rank});
    const double bound = 1 / std::sqrt(static_cast<double>(inputs));
    uniform_(a.in(flat().values), -bound, bound, generator_);
    const Tensor selector = Tensor::zeros({linear.outputs(), parts, 1});
    for (int64_t row = 0, index = 0; const LinearSpec::Part& part : linear.parts) {
      if (is_adapted(part)) {
        for (const auto& [suffix, shape, first] :
             {std::tuple(".lora_A.weight", Shape{rank, inputs}, a.first + index * rank * inputs),
              std::tuple(".lora_B.weight", Shape{part.outputs, rank}, b.first + row * rank)})
          result_.tensors[part.name + suffix] = {{part.name + suffix, shape}, first, 0};
        selector.narrow(0, row, part.outputs).select(1, index++).fill_(lora.alpha / static_cast<float>(rank));
      }
      row += part.outputs;
    }
    return {leaf(a), leaf(b), selector.to(options_.device)};
  }

  nn::PackedLinear projection(const LinearSpec& linear) {
    const auto weight = announcing(linear, linear.outputs());
    if (options_.lora && adapted_parts(linear) > 0) weight->adapter = adapter(linear, *options_.lora);
    return {.bias = linear.has_bias ? vector(names_of(linear, ".bias")) : Tensor(), .training = weight};
  }

  const ModelSpec& spec_;
  const WeightSource& source_;
  const TrainableOptions& options_;
  const TrainableModel::OnGradientsReady& on_ready_;
  Generator generator_;
  std::map<std::string, TensorSpec> stored_;
  TrainingDecoder result_;
  int64_t next_vector_ = 0;
  int64_t next_matrix_ = 0;
};

}  // namespace

TrainingDecoder load_for_training(const ModelSpec& spec, const WeightSource& source,
                                  const TrainableOptions& options,
                                  const TrainableModel::OnGradientsReady& on_ready) {
  TREADLE_CHECK(options.compute == DType::f32 || options.compute == DType::bf16,
                "training computes in f32 or bf16, not {}", options.compute);
  if (options.lora) check_lora(spec, *options.lora);
  return TrainingBuilder(spec, source, options, on_ready).build();
}

}  // namespace treadle
