#include "train.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/variant.h>

#include <treadle/core/check.hpp>
#include <treadle/core/host_hooks.hpp>
#include <treadle/core/process.hpp>
#include <treadle/train/train.hpp>

#include "model_names.hpp"

namespace treadle::python {
namespace {

using Path = std::filesystem::path;
using Files = std::variant<Path, std::vector<Path>>;

std::vector<Path> list_of(const Files& files) {
  return files.index() == 0 ? std::vector{std::get<0>(files)} : std::get<1>(files);
}

TrainResult train_until_signal(const std::string& model, TrainOptions options) {
  const nb::module_ threading = nb::module_::import_("threading");
  if (!threading.attr("current_thread")().is(threading.attr("main_thread")())) {
    const HostPause pause;  // signals are the main thread's business
    return train(model, options);
  }
  options.should_stop = platform::StopSignals::arrived;
  options.on_download = [](const DownloadProgress&) {
    TREADLE_CHECK(!platform::StopSignals::arrived(), "interrupted while downloading");
  };
  TrainResult result;
  try {
    const platform::StopSignals signals;
    const HostPause pause;
    result = train(model, options);
  } catch (...) {
    platform::StopSignals::pass_on();
    throw;
  }
  platform::StopSignals::pass_on();
  host_hooks.check_interrupt();
  return result;
}

}  // namespace

void bind_train(nb::module_& module) {
  nb::class_<TrainStep>(module, "TrainStep", "Step 0 is the model before training, and has no loss.")
      .def_ro("step", &TrainStep::step)
      .def_ro("loss", &TrainStep::loss)
      .def_ro("validation_loss", &TrainStep::validation_loss)
      .def_ro("learning_rate", &TrainStep::learning_rate)
      .def_ro("gradient_norm", &TrainStep::gradient_norm)
      .def_ro("tokens_per_second", &TrainStep::tokens_per_second)
      .def_ro("seconds_left", &TrainStep::seconds_left)
      .def_ro("peak_bytes", &TrainStep::peak_bytes);

  nb::class_<TrainResult>(module, "TrainResult")
      .def_ro("steps", &TrainResult::steps)
      .def_ro("planned_steps", &TrainResult::planned_steps)
      .def_ro("interrupted", &TrainResult::interrupted)
      .def_ro("rank", &TrainResult::rank)
      .def_ro("loss", &TrainResult::loss)
      .def_ro("first_validation_loss", &TrainResult::first_validation_loss)
      .def_ro("validation_loss", &TrainResult::validation_loss)
      .def("__repr__", [](nb::handle self) {
        return nb::str("TrainResult(steps={0.steps}, loss={0.loss}, validation_loss={0.validation_loss})")
            .format(self);
      });

  using Flag = std::optional<bool>;
  using Count = std::optional<int64_t>;
  using Real = std::optional<double>;
  using Text = std::optional<std::string>;
  module.def(
      "train",
      [](const ModelName& model, const Files& data, const Path& output, Flag from_scratch, Count lora,
         Real lora_alpha, const std::optional<std::vector<std::string>>& lora_targets,
         const std::optional<WeightsName>& weights, std::optional<DType> precision,
         Flag checkpoint_activations, Count context, Flag truncate, Count batch, Count accumulate,
         Real validation, std::optional<uint64_t> seed, Count steps, Real epochs, Real learning_rate,
         Count warmup, const Text& schedule, Real weight_decay, Real clip, Count validate_every,
         Count save_every, const std::optional<Files>& validation_data,
         const std::optional<ModelName>& tokenizer, const Text& chat_template, bool resume, bool force,
         bool no_save, Real minutes, std::optional<Device> device, std::optional<int> threads,
         const std::optional<std::function<void(TrainStep)>>& on_step) {
        const TrainSettings settings = {from_scratch,
                                        lora,
                                        lora_alpha,
                                        lora_targets,
                                        weights_named(weights),
                                        precision,
                                        checkpoint_activations,
                                        context,
                                        truncate,
                                        batch,
                                        accumulate,
                                        validation,
                                        seed,
                                        steps,
                                        epochs,
                                        learning_rate,
                                        warmup,
                                        schedule,
                                        weight_decay,
                                        clip,
                                        validate_every,
                                        save_every};
        TrainOptions options = {list_of(data), {},    output,  settings, {},     chat_template,
                                resume,        force, no_save, minutes,  device, threads};
        if (validation_data) options.validation_data = list_of(*validation_data);
        if (tokenizer) options.tokenizer = model_named(*tokenizer);
        if (on_step) options.on_step = *on_step;
        return train_until_signal(model_named(model), std::move(options));
      },
      "model"_a, "data"_a, "output"_a, nb::kw_only(), "from_scratch"_a = nb::none(), "lora"_a = nb::none(),
      "lora_alpha"_a = nb::none(), "lora_targets"_a = nb::none(), "weights"_a = nb::none(),
      "precision"_a = nb::none(), "checkpoint_activations"_a = nb::none(), "context"_a = nb::none(),
      "truncate"_a = nb::none(), "batch"_a = nb::none(), "accumulate"_a = nb::none(),
      "validation"_a = nb::none(), "seed"_a = nb::none(), "steps"_a = nb::none(), "epochs"_a = nb::none(),
      "learning_rate"_a = nb::none(), "warmup"_a = nb::none(), "schedule"_a = nb::none(),
      "weight_decay"_a = nb::none(), "clip"_a = nb::none(), "validate_every"_a = nb::none(),
      "save_every"_a = nb::none(), "validation_data"_a = nb::none(), "tokenizer"_a = nb::none(),
      "chat_template"_a = nb::none(), "resume"_a = false, "force"_a = false, "no_save"_a = false,
      "minutes"_a = nb::none(), "device"_a = nb::none(), "threads"_a = nb::none(), "on_step"_a = nb::none(),
      "Trains a language model on text or JSON Lines files, as `treadle train` does, and writes it to "
      "`output`.");
}

}  // namespace treadle::python
