// The options of the Engine, LLM::load and LLM::generate.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <treadle/core/device.hpp>
#include <treadle/core/dtype.hpp>
#include <treadle/engine/sampling.hpp>
#include <treadle/formats/hub.hpp>
#include <treadle/models/weights.hpp>

namespace treadle {

class Grammar;

struct EngineOptions {
  std::optional<DType> kv;              // default: the weights' dtype
  std::optional<int64_t> kv_memory;     // the most bytes of cache; default: a share of what is free
  std::optional<int64_t> context;       // the most tokens in a sequence; default: the model's own limit
  std::optional<int64_t> chunk_tokens;  // the most tokens in a step; default: what suits the device
  std::optional<int32_t> vocabulary;    // ids from here up are never drawn
  std::optional<int64_t> parallel;      // the most sequences in a step; default: 256
};

struct LoadOptions {
  std::optional<Device> device;      // default: the GPU if there is one
  std::optional<Weights> weights;    // default: the checkpoint's own
  std::optional<DType> kv;           // default: the weights' dtype
  std::optional<int64_t> kv_memory;  // the most bytes that the KV cache may grow to
  std::optional<int64_t> context;    // default: the model's own limit
  std::optional<int> threads;        // for the whole process; default: the cores that it may use
  ProgressCallback on_download;
  std::optional<std::string> chat_template;  // Jinja source, in place of the model's own
  std::optional<int64_t> parallel;           // as in EngineOptions
  std::optional<int64_t> chunk_tokens;
  std::optional<std::string> adapter;  // the folder of a LoRA adapter, which is merged while loading

  /// Applies `threads`, and returns the device. Throws if it is a GPU and there is none.
  Device prepare_device() const;
  EngineOptions engine_options() const { return {kv, kv_memory, context, chunk_tokens, {}, parallel}; }
};

/// Sampling settings left unset come from the model's generation_config.json; Sampling explains each.
struct GenerateOptions {
  int64_t max_tokens = 256;
  std::optional<float> temperature;
  std::optional<int32_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<uint64_t> seed;  // default: a fresh one each time
  std::vector<std::string> stop;
  bool ignore_eos = false;
  bool parse_special_tokens = false;  // whether a control token in the prompt or a message counts as one
  bool use_cache = true;  // whether to take up a prefix that others computed, and leave this one's
  std::map<int32_t, float> logit_bias;     // by token
  std::optional<int> logprobs;             // reports each new token's, with this many of the likeliest
  bool prompt_logprobs = false;            // and then those of the prompt too
  std::optional<std::string> json_schema;  // only tokens that keep the text valid under it are drawn
  bool speculate = true;  // on the CPU, checks several tokens at once where the text repeats itself
  std::shared_ptr<const Grammar> grammar;  // in place of a schema

  /// Asked between steps, on the thread that waits for the text. True ends it as cancelled.
  std::function<bool()> should_cancel;

  Sampling sampling_over(const Sampling& defaults) const;

  /// Throws an OptionError that names the first option out of range.
  void validate() const;
};

}  // namespace treadle
