#include <treadle/models/trainable.hpp>

#include <cmath>

#include <treadle/autograd/autocast.hpp>
#include <treadle/autograd/grad_mode.hpp>
#include <treadle/core/check.hpp>
#include <treadle/models/training_loader.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/random.hpp>
#include <treadle/ops/training/head_loss.hpp>

namespace treadle {
namespace {

void check_batch(const TrainingBatch& batch, const ModelSpec& spec) {
  const auto rows = std::ssize(batch.tokens);
  TREADLE_CHECK(rows > 0 && std::ssize(batch.positions) == rows && std::ssize(batch.targets) == rows,
                "a batch needs tokens, with a position and a target for each, but has {}, {} and {}", rows,
                batch.positions.size(), batch.targets.size());
  const std::vector<int32_t>& starts = batch.document_starts;
  TREADLE_CHECK(starts.size() >= 2 && starts.front() == 0 && starts.back() == rows &&
                    std::ranges::adjacent_find(starts, std::greater_equal()) == starts.end(),
                "a batch's document starts must rise from 0 to its {} rows", rows);
  for (int64_t row = 0; row < rows; ++row) {
    const auto expect_below = [&](const char* name, int32_t value, int limit) {
      if (value < 0 || value >= limit)
        fail<IndexError>("row {} of a batch has {} {}, but the model has only 0 to {}", row, name, value,
                         limit - 1);
    };
    expect_below("token", batch.tokens[row], spec.vocabulary);
    expect_below("position", batch.positions[row], spec.context);
    if (batch.targets[row] != TrainingBatch::kIgnored)
      expect_below("target", batch.targets[row], spec.vocabulary);
  }
}

/// CUDA copies up to 64 kB from ordinary memory without waiting for the work before it.
Tensor upload_in_pieces(const std::vector<int32_t>& values, Device device) {
  constexpr int64_t kPiece = 16384;
  const Tensor source = Tensor::from_vector(values);
  Tensor copy = Tensor::empty(source.shape(), DType::i32, device);
  for (int64_t first = 0; first < source.numel(); first += kPiece)
    copy.slice(0, first, first + kPiece).copy_(source.slice(0, first, first + kPiece));
  return copy;
}

WeightSource initial_weights(const ModelSpec& spec, const TrainableOptions& options, float deviation) {
  const Weights base =
      options.lora && options.lora->base ? *options.lora->base : plain_weights(options.compute);
  const auto generator = std::make_shared<Generator>(options.seed);
  const auto read = [generator, deviation, device = options.device, &spec](
                        const TensorSpec& tensor, WeightFormat /*format*/, const RowSink& sink) {
    const Tensor values = Tensor::empty(tensor.row_shape(), DType::f32, device);
    if (!tensor.is_matrix()) return sink(values.fill_(tensor.is_norm_weight() ? 1 - spec.norm_offset : 0));
    // GPT-2 shrinks the layers that add to the residual stream, so that its variance does not grow with
    // depth.
    const bool shrinks =
        spec.family == "gpt2" && (tensor.role == Role::attention_output || tensor.role == Role::down);
    sink(normal_(values, 0, shrinks ? deviation / std::sqrt(2 * spec.blocks.size()) : deviation, *generator));
  };
  return {std::bind_front(choose_format, base, std::cref(spec)), read};
}

}  // namespace

struct TrainableModel::State {
  State(const ModelSpec& spec, const WeightSource& source, const TrainableOptions& options)
      : model(load_for_training(spec, source, options, [this](int64_t first) {
          if (*listener) (*listener)(first);
        })) {}

  /// Runs backward too, if given a scale.
  Tensor run(const TrainingBatch& batch, std::optional<float> scale) const {
    const Decoder& decoder = model.decoder;
    const Device device = model.parameters.values.device();
    check_batch(batch, decoder.spec);
    std::vector<int32_t> counted_rows, targets;
    for (int32_t row = 0; row < std::ssize(batch.targets); ++row) {
      if (batch.targets[row] == TrainingBatch::kIgnored) continue;
      counted_rows.push_back(row);
      targets.push_back(batch.targets[row]);
    }
    if (targets.empty()) return Tensor::zeros({}, DType::f32, device);

    Batch rows = {.tokens = upload_in_pieces(batch.tokens, device),
                  .positions = upload_in_pieces(batch.positions, device),
                  .sequence_starts = upload_in_pieces(batch.document_starts, device),
                  .cache = decoder.spec.cache_layout(DType::f32)};
    for (size_t i = 1; i < batch.document_starts.size(); ++i)
      rows.longest_sequence =
          std::max(rows.longest_sequence, batch.document_starts[i] - batch.document_starts[i - 1]);
    // Rows without a target can skip the head, which pays for picking them out unless they are few.
    const bool skips_rows = 16 * targets.size() < 15 * batch.targets.size();
    if (skips_rows) rows.logit_rows = upload_in_pieces(counted_rows, device);
    const Tensor wanted = upload_in_pieces(skips_rows ? targets : batch.targets, device);

    const Autocast own_dtypes(device, {});
    const autograd::Switch recording(autograd::grad_enabled, scale.has_value());
    const Tensor x = normalize(decoder.hidden_states(rows), decoder.final_norm);
    const HeadLoss loss = head_loss(x, *decoder.head.training, wanted,
                                    {decoder.spec.vocabulary, decoder.spec.logit_soft_cap, scale});
    if (scale) x.backward(loss.of_x);
    return loss.total;
  }

  const TrainedTensor& find(const std::string& name) const {
    const auto found = model.tensors.find(name);
    TREADLE_CHECK(found != model.tensors.end(), "the model does not train a tensor named {}", name);
    return found->second;
  }

  Tensor copy_out(const std::string& name, const Tensor& flat) const {
    const TrainedTensor& tensor = find(name);
    const Tensor rows = tensor.in(flat);
    return Tensor::empty(tensor.spec.shape).copy_(tensor.spec.transposed ? rows.t() : rows);
  }

  TrainingDecoder model;
  const OnGradientsReady* listener = nullptr;  // that of the backward pass in progress
};

TrainableModel::TrainableModel(const Checkpoint& checkpoint, const TrainableOptions& options) {
  const auto format = [&](const TensorSpec& tensor) {
    return checkpoint.format(tensor, options.lora ? options.lora->base : std::nullopt);
  };
  state_ = std::make_unique<State>(
      checkpoint.spec(), WeightSource{format, std::bind_front(&Checkpoint::read, &checkpoint)}, options);
}

TrainableModel::TrainableModel(const ModelSpec& spec, const TrainableOptions& options, float deviation)
    : state_(std::make_unique<State>(spec, initial_weights(spec, options, deviation), options)) {}

TrainableModel::TrainableModel(TrainableModel&&) noexcept = default;
TrainableModel& TrainableModel::operator=(TrainableModel&&) noexcept = default;
TrainableModel::~TrainableModel() = default;

const ModelSpec& TrainableModel::spec() const { return state_->model.decoder.spec; }

const optim::FlatParameters& TrainableModel::parameters() const { return state_->model.parameters; }

int64_t TrainableModel::trained_count() const {
  int64_t count = 0;
  for (const auto& [name, tensor] : state_->model.tensors) count += tensor.spec.shape.element_count();
  return count;
}

Tensor TrainableModel::loss(const TrainingBatch& batch) const { return state_->run(batch, {}); }

Tensor TrainableModel::accumulate_gradients(const TrainingBatch& batch, float scale,
                                            const OnGradientsReady& on_ready) {
  state_->listener = &on_ready;
  Tensor total = state_->run(batch, scale);
  if (on_ready) on_ready(0);
  return total;
}

std::map<std::string, Shape> TrainableModel::trained_tensors() const {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, tensor] : state_->model.tensors) shapes[name] = tensor.spec.shape;
  return shapes;
}

Tensor TrainableModel::weight(const std::string& name) const {
  return state_->copy_out(name, parameters().values) -= state_->find(name).offset;
}

Tensor TrainableModel::gradient(const std::string& name) const {
  return state_->copy_out(name, parameters().gradients);
}

void TrainableModel::set_weight(const std::string& name, const Tensor& values) {
  const TrainedTensor& tensor = state_->find(name);
  TREADLE_CHECK(values.shape() == tensor.spec.shape && is_floating(values.dtype()),
                "{} must be floats of shape {}, not {} {}", name, tensor.spec.shape, values.dtype(),
                values.shape());
  const Tensor place = tensor.in(parameters().values);
  place.copy_(tensor.spec.transposed ? values.detach().t() : values.detach()) += tensor.offset;
  if (parameters().rounded.defined()) tensor.in(parameters().rounded).copy_(place);
}

}  // namespace treadle
