#include <treadle/train/settings.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

#include <treadle/core/check.hpp>
#include <treadle/formats/json.hpp>
#include <treadle/kernels/cuda_backend/streams.hpp>

namespace treadle {

// For nlohmann::json, which finds these by their arguments.
void to_json(Json& json, Weights weights) { json = format_as(weights); }
void to_json(Json& json, DType dtype) { json = format_as(dtype); }
void from_json(const Json& json, Weights& weights) {
  weights = parse_weights("weights", json.get<std::string>()).value_or(Weights::f32);
}
void from_json(const Json& json, DType& dtype) { dtype = json == "bf16" ? DType::bf16 : DType::f32; }

}  // namespace treadle

namespace treadle::training {
namespace {

constexpr int64_t kMaxSteps = int64_t{1} << 32;
constexpr int64_t kMaxPassTokens = 1 << 24;

/// Calls `visit(name, setting, is_fixed)`. A fixed setting cannot change when a run is resumed.
template <class Settings, class Visit>
void visit_settings(Settings& settings, const Visit& visit) {
  visit("from_scratch", settings.from_scratch, true);
  visit("lora", settings.lora, true);
  visit("lora_alpha", settings.lora_alpha, true);
  visit("lora_targets", settings.lora_targets, true);
  visit("weights", settings.weights, settings.lora.has_value());
  visit("context", settings.context, true);
  visit("truncate", settings.truncate, false);
  visit("validation", settings.validation, true);
  visit("seed", settings.seed, true);
  visit("precision", settings.precision, false);
  visit("checkpoint_activations", settings.checkpoint_activations, false);
  visit("batch", settings.batch, false);
  visit("accumulate", settings.accumulate, false);
  visit("steps", settings.steps, false);
  visit("learning_rate", settings.learning_rate, false);
  visit("warmup", settings.warmup, false);
  visit("schedule", settings.schedule, false);
  visit("weight_decay", settings.weight_decay, false);
  visit("clip", settings.clip, false);
  visit("validate_every", settings.validate_every, false);
  visit("save_every", settings.save_every, false);
}

template <class Number>
void check_range(const char* name, const std::optional<Number>& value, std::type_identity_t<Number> least,
                 std::type_identity_t<Number> most) {
  if (value && !(*value >= least && *value <= most))
    fail<OptionError>("{} must be between {} and {}, not {}", name, least, most, *value);
}

template <class Value>
void default_to(std::optional<Value>& setting, std::type_identity_t<Value> usual) {
  if (!setting) setting = std::move(usual);
}

void check_combination(const TrainSettings& settings, const ModelSpec& spec) {
  if (!settings.lora && (settings.lora_alpha || settings.lora_targets))
    fail<OptionError>("lora_alpha and lora_targets need lora, the adapter's rank");
  if (!settings.lora && settings.weights && is_quantized(info_of(*settings.weights).usual)) {
    fail<OptionError>("{} weights cannot learn; train an adapter over them with lora, or convert the result",
                      *settings.weights);
  }
  check_range("context", settings.context, 2, spec.context);
  check_range("batch", settings.batch, 1, kMaxPassTokens / *settings.context);
}

}  // namespace

void check_ranges(const TrainOptions& options) {
  const TrainSettings& settings = options.settings;
  if (options.data.empty()) fail<OptionError>("data must name at least one file");
  if (options.output.empty()) fail<OptionError>("output must name a folder");
  if (settings.lora && settings.from_scratch == true && !options.no_save)
    fail<OptionError>(
        "an adapter over random weights is of no use; drop lora or from_scratch, or add no_save");
  if (options.no_save && options.resume) fail<OptionError>("give no_save or resume, but not both");
  if (settings.steps && settings.epochs) fail<OptionError>("give steps or epochs, but not both");
  if (settings.validation && !options.validation_data.empty())
    fail<OptionError>("give validation or validation_data, but not both");
  if (const auto precision = settings.precision;
      precision && precision != DType::f32 && precision != DType::bf16)
    fail<OptionError>("precision must be f32 or bf16, not {}", *precision);
  if (const auto& name = settings.schedule;
      name && name != "cosine" && name != "linear" && name != "constant")
    fail<OptionError>("schedule must be cosine, linear or constant, not {:?}", *name);
  check_range("lora", settings.lora, 1, 1024);
  check_range("lora_alpha", settings.lora_alpha, 1e-3, 1e6);
  check_range("context", settings.context, 2, kMaxPassTokens);
  check_range("accumulate", settings.accumulate, 1, 1 << 16);
  check_range("validation", settings.validation, 0, 0.9);
  check_range("steps", settings.steps, 1, kMaxSteps);
  check_range("epochs", settings.epochs, 1e-9, 1e6);
  check_range("learning_rate", settings.learning_rate, 0, 1e30);
  check_range("warmup", settings.warmup, 0, kMaxSteps);
  check_range("weight_decay", settings.weight_decay, 0, 1e3);
  check_range("clip", settings.clip, 0, 1e30);
  check_range("validate_every", settings.validate_every, 1, kMaxSteps);
  check_range("save_every", settings.save_every, 1, kMaxSteps);
  check_range("minutes", options.minutes, 0, 1e9);
}

std::string settings_to_text(const TrainSettings& settings) {
  Json all = Json::object();
  visit_settings(settings, [&](const char* name, const auto& setting, bool) {
    if (setting) all[name] = *setting;
  });
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void inherit_settings(TrainSettings& settings, std::string_view saved) {
  const Json earlier = parse_json_object(saved, "the checkpoint's settings");
  visit_settings(settings, [&]<class Value>(const char* name, std::optional<Value>& setting, bool is_fixed) {
    const Json value = earlier.value(name, Json());
    if (!setting && !value.is_null()) setting = value.get<Value>();
    if (is_fixed && setting && Json(*setting) != value) {
      fail<OptionError>("{} cannot change to {} on resuming: the checkpoint has {}", name,
                        Json(*setting).dump(), value.is_null() ? "the default" : value.dump());
    }
  });
}

void choose_defaults(TrainSettings& settings, const ModelSpec& spec, Device device) {
  const bool on_gpu = device == Device::cuda;
  default_to(settings.from_scratch, false);
  default_to(settings.precision, on_gpu && cuda::architecture() >= 80 ? DType::bf16 : DType::f32);
  default_to(settings.checkpoint_activations, false);
  default_to(settings.context, std::min(spec.context, 1024));
  default_to(settings.truncate, false);
  default_to(settings.accumulate, 1);
  default_to(settings.seed, 0);
  default_to(settings.learning_rate, *settings.from_scratch ? 6e-4 : settings.lora ? 2e-4 : 2e-5);
  default_to(settings.schedule, "cosine");
  default_to(settings.weight_decay, *settings.from_scratch ? 0.1 : 0);
  default_to(settings.clip, 1);
  if (settings.lora) default_to(settings.lora_alpha, 2 * static_cast<double>(*settings.lora));
  check_combination(settings, spec);
}

void choose_length(TrainSettings& settings, const TrainingData& data, const RunState& state, Device device,
                   int ranks) {
  const int64_t passes = *settings.accumulate * ranks, pass_tokens = device == Device::cuda ? 8192 : 1024;
  default_to(settings.batch,
             std::clamp<int64_t>(pass_tokens / *settings.context, 1, ceil_div(data.training_rows(), passes)));
  const int64_t step_rows = *settings.batch * passes;

  // The steps before resuming may have been of another size, so count from the rows that they took.
  const auto epoch = static_cast<double>(data.training_rows()), done = static_cast<double>(state.position);
  const auto step = static_cast<double>(step_rows);
  if (settings.epochs || !settings.steps) {
    const double steps_left = std::ceil(std::max(settings.epochs.value_or(1) * epoch - done, 0.0) / step);
    settings.steps = std::min<double>(static_cast<double>(state.steps) + steps_left, kMaxSteps);
  }
  settings.epochs = (done + static_cast<double>(*settings.steps - state.steps) * step) / epoch;
  default_to(settings.warmup, std::min<int64_t>(*settings.steps / 20, 2000));
  // A forward pass is about a third of a step, so validation takes under a tenth of the time.
  default_to(settings.validate_every,
             std::max({*settings.steps / 20, 4 * data.validation_rows() / step_rows, int64_t{1}}));
}

double learning_rate_at(const TrainSettings& settings, int64_t steps_done) {
  const auto done = static_cast<double>(steps_done), warmup = static_cast<double>(*settings.warmup);
  const double peak = *settings.learning_rate;
  if (done < warmup) return peak * (done + 1) / warmup;
  if (settings.schedule == "constant") return peak;
  const double progress = (done - warmup) / (static_cast<double>(*settings.steps) - warmup);
  if (settings.schedule == "linear") return peak * (1 - progress);
  constexpr double kFloor = 0.1;
  return peak * std::lerp(kFloor, 1.0, (1 + std::cos(std::numbers::pi * progress)) / 2);
}

}  // namespace treadle::training
