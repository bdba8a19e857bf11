#include <treadle/train/output_folder.hpp>

#include <algorithm>

#include <treadle/core/check.hpp>
#include <treadle/core/platform.hpp>
#include <treadle/core/process.hpp>
#include <treadle/models/adapter.hpp>
#include <treadle/models/model_folder.hpp>

namespace treadle::training {
namespace {

namespace fs = std::filesystem;

/// Without one of these, a folder does not load.
bool is_config(const fs::path& file) {
  return file.filename() == "config.json" || file.filename() == kAdapterConfigFile;
}

bool is_part_of_model(const fs::path& file) {
  const std::string name = file.filename().string();
  const bool is_shard = name.starts_with("model-") && name.ends_with(".safetensors");
  return is_config(file) || is_shard || name == "model.safetensors" ||
         name == "model.safetensors.index.json" || name == kAdapterWeightsFile ||
         std::ranges::count(kFilesBesideWeights, name) > 0;
}

/// With the configs first.
std::vector<fs::path> model_files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (is_part_of_model(entry.path())) files.push_back(entry.path());
  }
  std::ranges::partition(files, is_config);
  return files;
}

void check_data_is_safe(const TrainOptions& options) {
  for (const auto* files : {&options.data, &options.validation_data}) {
    for (const fs::path& file : *files) {
      std::error_code absent;
      TREADLE_CHECK(!fs::equivalent(file, metrics_in(options.output), absent),
                    "{} is data, but the run would write its metrics there; choose another folder",
                    file.string());
    }
  }
}

void check_nothing_is_lost(const TrainOptions& options, bool is_for_adapter) {
  const fs::path& folder = options.output;
  const std::string name = folder.string();
  const bool has_checkpoint = fs::exists(checkpoint_in(folder));
  TREADLE_CHECK(!has_checkpoint || !options.no_save,
                "{} holds an earlier run, whose metrics --no-save would replace; choose another folder",
                name);
  if (options.force) return;
  if (has_checkpoint) {
    TREADLE_CHECK(options.resume,
                  "{} holds an earlier run; pass --resume to go on with it, or --force to replace it", name);
    TREADLE_CHECK(!fs::exists(folder / (is_for_adapter ? "config.json" : kAdapterConfigFile)),
                  "{} holds {} that this run did not write; move it away, or add --force to replace it", name,
                  is_for_adapter ? "a model" : "an adapter");
    return;
  }
  TREADLE_CHECK(model_files_in(folder).empty(),
                "{} already holds a model{}; choose another folder, or pass --force to replace it", name,
                options.resume ? ", but no checkpoint to resume from" : "");
  for (const fs::path& file : {metrics_in(folder), loss_curve_in(folder), scratch_in(folder)}) {
    // A run that died before its first checkpoint leaves these.
    TREADLE_CHECK(options.resume || !fs::exists(fs::symlink_status(file)),
                  "{} already exists; choose another folder, or pass --force to replace it", file.string());
  }
}

}  // namespace

OutputFolder::OutputFolder(const TrainOptions& options, bool is_for_adapter,
                           std::span<const fs::path> sources)
    : path_(options.output) {
  const std::string name = path_.string();
  std::error_code error;
  is_new_ = fs::create_directories(path_, error);
  TREADLE_CHECK(!error, "cannot make the folder {}: {}", name, error.message());
  lock_ = platform::try_lock_folder(path_);
  TREADLE_CHECK(lock_ != nullptr, "another run is writing to {}; choose another folder", name);
  for (const fs::path& source : sources) {
    TREADLE_CHECK(!fs::equivalent(source, path_) && !fs::equivalent(source, path_ / "config.json", error),
                  "{} holds the model that training starts from; choose another folder", name);
  }
  check_data_is_safe(options);
  check_nothing_is_lost(options, is_for_adapter);
  fs::remove_all(scratch_in(path_), error);
  fs::create_directories(scratch_in(path_), error);
  TREADLE_CHECK(!error, "cannot write to {}: {}", name, error.message());
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;  // these last two go only if they are empty
  fs::remove_all(scratch_in(path_), ignored);
  fs::remove(checkpoint_in(path_).parent_path(), ignored);
  if (is_new_) fs::remove(path_, ignored);
}

void OutputFolder::replace_checkpoint(const Write& write) const {
  const fs::path file = checkpoint_in(path_), unfinished = scratch_in(path_) / file.filename();
  write(unfinished);
  fs::rename(unfinished, file);
  platform::sync_to_disk(file.parent_path());
}

void OutputFolder::remove_checkpoint() const { fs::remove(checkpoint_in(path_)); }

void OutputFolder::replace_model(const Write& write) const {
  const fs::path unfinished = scratch_in(path_) / "model";
  fs::create_directory(unfinished);
  write(unfinished);
  for (const fs::path& file : model_files_in(path_)) fs::remove_all(file);
  const std::vector<fs::path> files = model_files_in(unfinished);
  std::for_each(files.rbegin(), files.rend(),
                [&](const fs::path& file) { fs::rename(file, path_ / file.filename()); });
  platform::sync_to_disk(path_);
}

}  // namespace treadle::training
