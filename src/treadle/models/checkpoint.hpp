// A model's stored weights, whatever kind of file holds them.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include <treadle/formats/gguf.hpp>
#include <treadle/formats/hub.hpp>
#include <treadle/models/spec.hpp>
#include <treadle/models/weights.hpp>

namespace treadle {

/// Weights that have been checked against their settings. They come as transformers has them, whatever the
/// file's own conventions, except that every matrix is [outputs, inputs]. For one thread at a time.
class Checkpoint {
 public:
  /// A tensor under the file's own name.
  struct Stored {
    std::string name;
    std::string_view type;
    Shape shape;
  };

  /// `path` is a hub-style folder or a GGUF file.
  static std::unique_ptr<Checkpoint> open(const std::filesystem::path& path);

  virtual ~Checkpoint() = default;

  /// As the settings describe it, but with the dtype and the tying that the files really have.
  const ModelSpec& spec() const { return spec_; }

  virtual std::vector<Stored> stored_tensors() const = 0;

  /// The format that one of spec().tensors() takes under `weights`; without that, the checkpoint's own.
  WeightFormat format(const TensorSpec& tensor, std::optional<Weights> weights = {}) const;

  /// Passes on all rows of a tensor in `format`, a few megabytes at a time. Blocks come as bytes. A piece may
  /// be a view of the file.
  void read(const TensorSpec& tensor, WeightFormat format, const RowSink& sink) const;

 protected:
  explicit Checkpoint(ModelSpec spec) : spec_(std::move(spec)) {}

  virtual WeightFormat matrix_format(const TensorSpec& matrix) const = 0;

  /// Floats of any dtype, or the blocks of matrix_format. The rows are whole attention heads.
  virtual Tensor read_rows(const TensorSpec& tensor, int64_t first, int64_t count) const = 0;
  virtual void drop_resident_pages() const = 0;

  ModelSpec spec_;

 private:
  friend class AdaptedCheckpoint;  // which reads another checkpoint's rows

  mutable int64_t resident_bytes_ = 0;
};

/// How many of a tensor's rows to handle at once.
int64_t slice_rows(const ModelSpec& spec, const TensorSpec& tensor);

/// The folder or GGUF file of a hub name or a path. Refuses a folder's unknown architecture before fetching
/// its weights.
std::filesystem::path locate_supported_model(const std::string& model,
                                             const ProgressCallback& on_download = {});

/// generation_config.json; or config.json where a folder has none; or the same settings from a GGUF file.
Config read_generation_settings(const std::filesystem::path& path);

}  // namespace treadle
