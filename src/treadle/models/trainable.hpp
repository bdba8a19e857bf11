// A Decoder that learns: its f32 parameters, their gradients, and the loss of a batch.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include <treadle/models/checkpoint.hpp>
#include <treadle/optim/flat_adamw.hpp>

namespace treadle {

/// A projection's output gains (alpha / rank) x Aᵀ Bᵀ, and nothing but A and B is trained.
struct LoraOptions {
  int rank = 8;
  float alpha = 16;
  /// The ends of module names, as PEFT's target_modules has them: "q_proj", "attn.c_proj". None means every
  /// projection in the blocks. One that matches no projection is refused.
  std::vector<std::string> targets;
  std::optional<Weights> base;  // the format of the frozen matrices; by default the checkpoint's own
};

struct TrainableOptions {
  Device device = Device::cpu;
  DType compute = DType::f32;  // or bf16: that of the activations, and of the weights that products read
  std::optional<LoraOptions> lora;
  bool checkpoint_activations = false;  // keeps only each block's input, and runs the block again in backward
  uint64_t seed = 0;                    // of whatever starts at random
};

/// Documents end to end, one row for each token. Attention never crosses from one to the next.
struct TrainingBatch {
  static constexpr int32_t kIgnored = -100;

  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t> targets;          // the token that each row should predict, or kIgnored
  std::vector<int32_t> document_starts;  // each one's first row, then the row count
};

class TrainableModel {
 public:
  /// Hears, during backward, that the gradients from element `first` on are complete, or on CUDA that the
  /// kernels which complete them are queued. `first` falls from call to call, and is 0 in the last.
  using OnGradientsReady = std::function<void(int64_t first)>;

  /// Does not depend on the checkpoint once made.
  TrainableModel(const Checkpoint& checkpoint, const TrainableOptions& options);

  /// From scratch, initialised as transformers does it; `deviation` is its initializer_range.
  TrainableModel(const ModelSpec& spec, const TrainableOptions& options, float deviation = 0.02F);

  TrainableModel(TrainableModel&&) noexcept;
  TrainableModel& operator=(TrainableModel&&) noexcept;
  ~TrainableModel();

  const ModelSpec& spec() const;

  /// Everything that is trained, in an order that depends only on the spec and the LoRA options. Matrices
  /// decay; norms and biases do not.
  const optim::FlatParameters& parameters() const;

  /// Without the padding that parameters() holds.
  int64_t trained_count() const;

  /// The cross-entropy summed over the rows that have a target, as an f32 scalar on the device. Neither this
  /// nor the next waits for the GPU.
  Tensor loss(const TrainingBatch& batch) const;

  /// Returns the same sum, and adds the gradient of `scale` times it to the parameters' gradients.
  Tensor accumulate_gradients(const TrainingBatch& batch, float scale, const OnGradientsReady& on_ready = {});

  /// The name and shape of each trained tensor in transformers: spec().tensors() or, under LoRA, for each
  /// adapted projection MODULE.lora_A.weight [rank, inputs] and MODULE.lora_B.weight [outputs, rank].
  std::map<std::string, Shape> trained_tensors() const;

  /// Copies of one of those on the CPU, as f32 and in transformers' layout.
  Tensor weight(const std::string& name) const;
  Tensor gradient(const std::string& name) const;
  void set_weight(const std::string& name, const Tensor& values);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace treadle
