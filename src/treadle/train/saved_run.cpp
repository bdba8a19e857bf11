#include <treadle/train/saved_run.hpp>

#include <treadle/core/check.hpp>

namespace treadle::training {
namespace {

/// To be raised whenever the order of the flat parameters, the packing or the shuffle changes.
constexpr const char* kFormatVersion = "1";

}  // namespace

void SavedRun::write(const std::filesystem::path& file, const RunState& state,
                     const optim::FlatParameters& parameters, const optim::FlatAdamW::State& moments) {
  std::map<std::string, std::string> texts = {{"format_version", kFormatVersion},
                                              {"settings", state.settings},
                                              {"model", state.model},
                                              {"data", state.data}};
  if (state.chat_template) texts["chat_template"] = *state.chat_template;
  save_safetensors(file,
                   {{"parameters", parameters.values},
                    {"exp_avg", moments.exp_avg},
                    {"exp_avg_sq", moments.exp_avg_sq},
                    {"steps", Tensor::full({}, state.steps, DType::i64)},
                    {"position", Tensor::full({}, state.position, DType::i64)}},
                   texts);
}

SavedRun::SavedRun(const std::filesystem::path& file) : file_(file) {
  const auto text = [&](const char* key) {
    const auto found = file_.metadata().find(key);
    TREADLE_CHECK(found != file_.metadata().end(), "{} is no training checkpoint: it has no {}",
                  file.string(), key);
    return found->second;
  };
  const auto count = [&](const char* name) {
    const int64_t value = file_.read(name).item().integer();
    TREADLE_CHECK(value >= 0, "{} is damaged: its {} is negative", file.string(), name);
    return value;
  };
  TREADLE_CHECK(text("format_version") == kFormatVersion,
                "{} has format version {}, but this Treadle reads only {}; resume with the one that wrote it",
                file.string(), text("format_version"), kFormatVersion);
  state_ = {text("settings"), text("model"), text("data"), count("steps"), count("position")};
  if (file_.metadata().contains("chat_template")) state_.chat_template = text("chat_template");
}

void SavedRun::check_same(std::string_view what, const std::string& saved, const std::string& given) const {
  TREADLE_CHECK(saved == given, "cannot resume from {}: the {} has changed, from {} to {}",
                file_.path().string(), what, saved, given);
}

void SavedRun::restore(const optim::FlatParameters& parameters, optim::FlatAdamW::State& moments) const {
  const auto read = [&](const char* name) {
    file_.drop_resident_pages();
    const Tensor saved = file_.read(name);
    TREADLE_CHECK(saved.dtype() == DType::f32 && saved.shape() == parameters.values.shape(),
                  "cannot resume from {}: its {} are {} {}, not f32 {}", file_.path().string(), name,
                  saved.dtype(), saved.shape(), parameters.values.shape());
    return saved;
  };
  parameters.assign(read("parameters"));
  moments.exp_avg.copy_(read("exp_avg"));
  moments.exp_avg_sq.copy_(read("exp_avg_sq"));
  moments.steps = state_.steps;
}

}  // namespace treadle::training
