// Writing a model out again: in the other kind of file, or with other weights. The result appears whole or
// not at all, with the tokenizer, the chat template and the generation settings.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include <treadle/models/weights.hpp>

namespace treadle {

struct ConvertOptions {
  std::optional<Weights> weights;
  bool force = false;                       // replaces an existing GGUF file, unless that is the source
  std::function<void()> on_tensor = [] {};  // called before each tensor; may throw to cancel
  std::optional<std::string> adapter;       // the folder of a LoRA adapter to merge in
};

/// `source` is a hub-style folder or a GGUF file. By default each matrix keeps its format.
void convert_to_gguf(const std::filesystem::path& source, const std::filesystem::path& file,
                     const ConvertOptions& options = {});

/// `folder` must be new or empty. It holds only floats, so quantised weights become f32 by default.
void convert_to_folder(const std::filesystem::path& source, const std::filesystem::path& folder,
                       const ConvertOptions& options = {});

}  // namespace treadle
