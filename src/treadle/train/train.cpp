// Setting a run up, with whatever can fail quickly first, and writing its result.
#include <treadle/train/train.hpp>

#include <treadle/core/check.hpp>
#include <treadle/train/base_model.hpp>
#include <treadle/train/corpus.hpp>
#include <treadle/train/loop.hpp>
#include <treadle/train/settings.hpp>

namespace treadle::training {
namespace {

namespace fs = std::filesystem;

/// The first rank packs the files, and all of them read the rows.
TrainingData prepare_data(const TrainOptions& options, const TrainSettings& settings,
                          const Encoding& encoding, const Ranks& ranks) {
  const auto stop_if_asked = [&] {
    TREADLE_CHECK(!options.should_stop || !options.should_stop(), "interrupted while reading the data");
  };
  const auto pack = [&](const std::vector<fs::path>& files, const char* name) -> std::shared_ptr<const Rows> {
    if (files.empty()) return nullptr;
    const fs::path packed = scratch_in(options.output) / name;
    if (ranks.is_first())
      pack_files(files, encoding, {*settings.context, *settings.truncate, stop_if_asked}, packed);
    ranks.wait_for_all();
    return std::make_shared<Rows>(packed, *settings.context);
  };
  return {pack(options.data, "training.rows"), pack(options.validation_data, "validation.rows"),
          settings.validation, *settings.seed};
}

TrainResult run_training(const std::string& model, const TrainOptions& options) {
  check_ranges(options);
  const Ranks ranks;
  const Device device = ranks.take_device(options);

  TrainSettings settings = options.settings;
  std::optional<SavedRun> saved;
  if (options.resume && fs::exists(checkpoint_in(options.output))) {
    saved.emplace(checkpoint_in(options.output));
    inherit_settings(settings, saved->state().settings);
  }
  TREADLE_CHECK(saved || !options.resume || options.minutes != 0,
                "{} has no checkpoint to write a model from", options.output.string());
  RunState state = saved ? saved->state() : RunState();
  if (options.chat_template) state.chat_template = options.chat_template;
  const BaseModel base(model, options, settings.from_scratch.value_or(false), state.chat_template);
  choose_defaults(settings, base.spec(), device);
  const auto folder = ranks.is_first()
                          ? std::make_unique<OutputFolder>(options, settings.lora.has_value(), base.sources())
                          : nullptr;
  if (saved) {
    saved->check_same("model", state.model, base.fingerprint());
  } else if (folder && !options.no_save) {
    state.model = base.fingerprint();
  }

  const TrainingData data = prepare_data(options, settings, base.encoding(), ranks);
  if (saved) saved->check_same("data", state.data, data.fingerprint());
  choose_length(settings, data, state, device, ranks.count());
  if (settings.steps < state.steps)
    fail<OptionError>("the checkpoint has taken {} steps, so there cannot be {}", state.steps,
                      *settings.steps);
  state.data = data.fingerprint();
  state.settings = settings_to_text(settings);

  Learner learner(base.make_trainable(settings, device), data, settings, ranks);
  if (saved) saved->restore(learner.model().parameters(), learner.moments());
  if (folder && !saved && !options.no_save) folder->remove_checkpoint();
  saved.reset();  // or the file would keep its room on the disk after it is replaced

  const TrainPlan plan = {settings,
                          device,
                          ranks.count(),
                          learner.model().trained_count(),
                          data.training_rows(),
                          data.validation_rows(),
                          state.steps};
  if (folder && options.on_start) options.on_start(plan);
  const TrainResult result = Loop(options, plan, ranks, learner, folder.get(), std::move(state)).run();
  if (folder && !result.interrupted && !options.no_save)
    folder->replace_model([&](const fs::path& path) { base.write_result(learner.model(), settings, path); });
  ranks.wait_for_all();
  return result;
}

}  // namespace
}  // namespace treadle::training

treadle::TrainResult treadle::train(const std::string& model, const TrainOptions& options) {
  try {
    return training::run_training(model, options);
  } catch (const std::filesystem::filesystem_error& error) {
    fail("cannot use {}: {}", error.path1().string(), error.code().message());
  }
}
