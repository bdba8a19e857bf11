// Training a language model, from text or chat files to a folder that LLM::load and transformers both read.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <treadle/core/device.hpp>
#include <treadle/core/dtype.hpp>
#include <treadle/formats/hub.hpp>
#include <treadle/models/weights.hpp>

namespace treadle {

/// What a checkpoint remembers. A setting left unset is the checkpoint's on resuming, and otherwise a default
/// that suits the kind of run and the device.
struct TrainSettings {
  std::optional<bool> from_scratch;
  std::optional<int64_t> lora;  // the rank of an adapter to train, in place of the model's weights
  std::optional<double> lora_alpha;
  std::optional<std::vector<std::string>> lora_targets;  // such as "q_proj"; default: every projection
  std::optional<Weights> weights;  // of the frozen model under LoRA, and otherwise of the saved one
  std::optional<DType> precision;  // of products, f32 or bf16; the weights that learn are always f32
  std::optional<bool> checkpoint_activations;

  std::optional<int64_t> context;     // the tokens in a row, which holds one document or several
  std::optional<bool> truncate;       // cuts off chats that are longer, instead of refusing them
  std::optional<int64_t> batch;       // rows in a pass, on each rank
  std::optional<int64_t> accumulate;  // passes in a step
  std::optional<double> validation;   // the share of rows to hold out
  std::optional<uint64_t> seed;

  std::optional<int64_t> steps;
  std::optional<double> epochs;  // in place of steps
  std::optional<double> learning_rate;
  std::optional<int64_t> warmup;        // in steps
  std::optional<std::string> schedule;  // "cosine", "linear" or "constant"
  std::optional<double> weight_decay;
  std::optional<double> clip;  // the largest norm of the gradients; 0 for any

  std::optional<int64_t> validate_every;  // in steps
  std::optional<int64_t> save_every;      // in steps; default: every ten minutes
};

/// A run that is about to take its first step.
struct TrainPlan {
  TrainSettings settings;  // with the defaults filled in
  Device device;
  int ranks;
  int64_t trained_parameters;
  int64_t training_rows;
  int64_t validation_rows;
  int64_t steps_done;  // before resuming
};

/// Step 0 is the model before training, and has only a validation loss.
struct TrainStep {
  int64_t step = 0;
  std::optional<double> loss;  // the mean over the step's targets, before its update
  std::optional<double> validation_loss;
  double learning_rate = 0;
  double gradient_norm = 0;  // before clipping
  double tokens_per_second = 0;
  double seconds_left = 0;
  int64_t peak_bytes = 0;  // of tensors on the device, so far
};

struct TrainOptions {
  std::vector<std::filesystem::path> data;  // plain text, or JSON Lines
  std::vector<std::filesystem::path> validation_data;
  std::filesystem::path output;
  TrainSettings settings;
  std::optional<std::string> tokenizer;      // a model to take it from, when training from scratch
  std::optional<std::string> chat_template;  // Jinja source, in place of the model's own
  bool resume = false;                       // goes on from the output's checkpoint, if it has one
  bool force = false;                        // replaces a model or a checkpoint in the output
  bool no_save = false;                      // writes only the metrics
  std::optional<double> minutes;             // ends early after that long, saving as usual
  std::optional<Device> device;              // default: the GPU if there is one
  std::optional<int> threads;

  ProgressCallback on_download;
  /// Under mpirun, only rank 0 calls these two.
  std::function<void(const TrainPlan&)> on_start;
  std::function<void(const TrainStep&)> on_step;
  /// Asked between steps. True, on any rank, saves a checkpoint and ends the run without writing a model.
  std::function<bool()> should_stop;
};

struct TrainResult {
  int64_t steps = 0;  // taken so far, counting those before resuming
  int64_t planned_steps = 0;
  bool interrupted = false;
  int rank = 0;  // the losses below are known on rank 0 only
  std::optional<double> loss;
  std::optional<double> first_validation_loss;
  std::optional<double> validation_loss;
};

/// `model` is as for LLM::load; from scratch, a config.json will do. Under Open MPI's mpirun, every rank
/// calls this alike, and they share the work.
TrainResult train(const std::string& model, const TrainOptions& options);

}  // namespace treadle
