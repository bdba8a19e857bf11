// The model that a run starts from, and the files of the one that it ends with.
#pragma once

#include <treadle/train/records.hpp>
#include <treadle/train/train.hpp>

namespace treadle::training {

class BaseModel {
 public:
  BaseModel(const std::string& name, const TrainOptions& options, bool from_scratch,
            std::optional<std::string> own_template);

  const ModelSpec& spec() const { return spec_; }
  const Encoding& encoding() const { return encoding_; }

  /// The folders and files that the result must not replace.
  std::vector<std::filesystem::path> sources() const { return {path_, tokenizer_path_}; }

  /// Differs for other settings, and for other weights.
  std::string fingerprint() const;

  TrainableModel make_trainable(const TrainSettings& settings, Device device) const;

  /// A hub-style model, or under LoRA an adapter, into an existing folder.
  void write_result(const TrainableModel& model, const TrainSettings& settings,
                    const std::filesystem::path& folder) const;

 private:
  std::string name_;
  std::optional<std::string> own_template_;
  std::filesystem::path path_;  // a folder, a GGUF file or a config.json
  std::filesystem::path tokenizer_path_;
  std::unique_ptr<Checkpoint> weights_;  // null from scratch
  ModelSpec spec_;
  Encoding encoding_;
};

}  // namespace treadle::training
