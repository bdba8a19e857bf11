// Writing the files of a hub-style folder.
#pragma once

#include <filesystem>
#include <functional>

#include <treadle/models/spec.hpp>
#include <treadle/tensor/tensor.hpp>

namespace treadle {

/// What a folder may hold besides config.json and the weights.
inline constexpr const char* kFilesBesideWeights[] = {
    "tokenizer.json",     "tokenizer.model",        "tokenizer_config.json",    "vocab.json",
    "merges.txt",         "added_tokens.json",      "special_tokens_map.json",  "chat_template.jinja",
    "chat_template.json", "generation_config.json", "additional_chat_templates"};

/// The tokenizer, chat templates and generation settings of `source`, which is a folder or a GGUF file.
void write_tokenizer_files(const std::filesystem::path& source, const std::filesystem::path& folder);

/// In place of any chat templates that `folder` has.
void write_chat_template(const std::string& source, const std::filesystem::path& folder);

/// Throws unless all of `values`, which are about to be saved as the tensor `name`, are finite.
void check_finite_weights(const std::string& name, const Tensor& values);

/// config.json, after that of `source`, which may also be such a file itself; and then the weights, each of
/// which `read` gives in transformers' layout.
void write_model_files(const std::filesystem::path& source, const ModelSpec& spec, DType dtype,
                       const std::function<Tensor(const TensorSpec&)>& read,
                       const std::filesystem::path& folder);

}  // namespace treadle
