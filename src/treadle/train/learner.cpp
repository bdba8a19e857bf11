#include <treadle/train/learner.hpp>

#include <algorithm>
#include <cmath>

#include <treadle/kernels/cuda_backend/backend.hpp>
#include <treadle/ops/elementwise.hpp>

namespace treadle::training {

Learner::Learner(TrainableModel model, const TrainingData& data, const TrainSettings& settings,
                 const Ranks& ranks)
    : model_(std::move(model)),
      data_(data),
      settings_(settings),
      ranks_(ranks),
      // From scratch, the size of the gradients changes quickly, so their mean square must too.
      optimizer_(model_.parameters(), {.beta2 = *settings.from_scratch ? 0.95 : 0.999,
                                       .weight_decay = *settings.weight_decay,
                                       .max_norm = *settings.clip}),
      sums_(ranks.sums_of(model_.parameters().gradients)) {}

std::function<Learner::Outcome()> Learner::start_step(int64_t position, double learning_rate) {
  // Every target counts the same, however the step's rows are shared among passes and ranks.
  const double scale = 1 / static_cast<double>(data_.target_count(position, step_rows()));
  const int64_t rows = *settings_.batch, passes = *settings_.accumulate;
  Tensor loss;
  for (int64_t pass = 0; pass < passes; ++pass) {
    TrainableModel::OnGradientsReady on_ready;
    if (sums_ && pass == passes - 1) on_ready = [this](int64_t first) { sums_->note_ready(first); };
    const TrainingBatch batch = data_.training_batch(position + (ranks_.own() * passes + pass) * rows, rows);
    const Tensor part = model_.accumulate_gradients(batch, static_cast<float>(scale), on_ready);
    loss = pass == 0 ? part : loss + part;
  }
  return [this, scale, read = read_later(loss, optimizer_.step(learning_rate))] {
    const auto [own_loss, gradient_norm] = read();
    return Outcome{scale * ranks_.sum<1>({own_loss})[0], gradient_norm};
  };
}

std::function<std::array<double, 2>()> Learner::read_later(const Tensor& first, const Tensor& second) {
  if (first.device() == Device::cpu)
    return [values = std::array{first.item().real(), second.item().real()}] { return values; };
  if (!pinned_) pinned_ = cuda::allocate_pinned(4 * sizeof(float));
  float* values = static_cast<float*>(pinned_.get()) + 2 * (readings_++ % 2);
  cuda::download(values, first.data<float>(), sizeof(float));
  cuda::download(values + 1, second.data<float>(), sizeof(float));
  return [values, wait = cuda::mark()] {
    wait();
    return std::array<double, 2>{values[0], values[1]};
  };
}

double Learner::validation_loss() const {
  const int64_t all = data_.validation_rows(), rows = *settings_.batch;
  Tensor loss = Tensor::zeros({}, DType::f64, model_.parameters().values.device());
  int64_t targets = 0;
  for (int64_t first = ranks_.own() * rows; first < all; first += ranks_.count() * rows) {
    const TrainingBatch batch = data_.validation_batch(first, std::min(rows, all - first));
    targets += std::ssize(batch.targets) - std::ranges::count(batch.targets, TrainingBatch::kIgnored);
    loss = loss + model_.loss(batch).to(DType::f64);
  }
  const auto [all_loss, all_targets] = ranks_.sum<2>({loss.item().real(), static_cast<double>(targets)});
  return all_loss / all_targets;
}

bool Learner::is_sound(int64_t position) const {
  return std::isfinite(model_.loss(data_.training_batch(position, 1)).item().real());
}

}  // namespace treadle::training
