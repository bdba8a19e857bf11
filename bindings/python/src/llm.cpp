// treadle.LLM. Its calls run without the GIL, and take it back between pieces to look for signals.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include <mutex>

#include <treadle/core/check.hpp>
#include <treadle/core/host_hooks.hpp>
#include <treadle/engine/llm.hpp>

#include "binder.hpp"
#include "model_names.hpp"

namespace treadle::python {
namespace {

using WithoutGil = nb::call_guard<HostPause>;
using Stops = std::variant<std::string, std::vector<std::string>>;
using Schema = nb::typed<nb::mapping, nb::str, nb::any>;

/// Any thread may use or close a Python iterator.
class SharedStream {
 public:
  explicit SharedStream(LLM::Stream stream) : stream_(std::move(stream)) {}

  std::optional<std::string> next() {
    const HostPause pause;
    const std::lock_guard lock(mutex_);
    const std::optional<std::string_view> piece = stream_ ? stream_->next() : std::nullopt;
    return piece ? std::optional<std::string>(*piece) : std::nullopt;
  }

  Completion completion() {
    const HostPause pause;
    const std::lock_guard lock(mutex_);
    return stream_ ? stream_->completion() : closed_;
  }

  void close() {
    const HostPause pause;
    const std::lock_guard lock(mutex_);
    if (!stream_) return;
    closed_ = stream_->completion();
    closed_.finish_reason = closed_.finish_reason.value_or(FinishReason::cancelled);
    stream_.reset();
  }

 private:
  std::mutex mutex_;
  std::optional<LLM::Stream> stream_;
  Completion closed_;
};

using Messages = nb::typed<nb::sequence, nb::any>;
using Tools = std::optional<nb::typed<nb::sequence, nb::any>>;
using Variables = std::optional<nb::typed<nb::mapping, nb::str, nb::any>>;

std::string to_json(nb::handle value) {
  // OpenAI's client gives its messages as pydantic models.
  const auto as_plain_data = nb::cpp_function([](nb::handle object) {
    if (nb::hasattr(object, "model_dump")) return object.attr("model_dump")();
    if (nb::hasattr(object, "keys")) return nb::module_::import_("builtins").attr("dict")(object);
    throw nb::type_error(
        fmt::format("a chat or a schema holds JSON data, not a {}", nb::inst_name(object).c_str()).c_str());
  });
  return nb::cast<std::string>(
      nb::module_::import_("json").attr("dumps")(value, "allow_nan"_a = false, "default"_a = as_plain_data));
}

Chat make_chat(const Messages& messages, const Tools& tools, const Variables& variables,
               bool add_generation_prompt) {
  if (nb::isinstance<nb::str>(messages)) {
    throw nb::type_error(R"(messages must be a list, such as [{"role": "user", "content": "Hello"}])");
  }
  Chat chat = {{}, tools ? to_json(*tools) : "", variables ? to_json(*variables) : "", add_generation_prompt};
  for (const nb::handle message : messages) chat.messages.push_back({.fields = to_json(message)});
  return chat;
}

std::unique_ptr<SharedStream> start(const LLM& llm, const GenerateOptions& options, std::string_view prompt) {
  const HostPause pause;
  return std::make_unique<SharedStream>(llm.stream(prompt, options));
}

std::unique_ptr<SharedStream> start(const LLM& llm, const GenerateOptions& options, const Messages& messages,
                                    const Tools& tools, const Variables& variables) {
  const Chat chat = make_chat(messages, tools, variables, true);
  const HostPause pause;
  return std::make_unique<SharedStream>(llm.stream_chat(chat, options));
}

std::vector<Completion> start(const LLM& llm, GenerateOptions options,
                              const std::vector<std::string>& prompts) {
  options.should_cancel = [] {
    host_hooks.check_interrupt();
    return false;
  };
  const HostPause pause;
  return llm.generate(prompts, options);
}

Completion whole(std::unique_ptr<SharedStream> stream) {
  while (stream->next()) host_hooks.check_interrupt();
  return stream->completion();
}

SharedStream* in_pieces(std::unique_ptr<SharedStream> stream) { return stream.release(); }

/// Binds a method that takes `Inputs` and then GenerateOptions as keywords, and hands the stream to `finish`.
template <class... Inputs, class Finish, class... Names>
void bind_generating(nb::class_<LLM>& type, const char* name, Finish finish, const char* doc,
                     const Names&... names) {
  using Real = std::optional<float>;
  type.def(
      name,
      [finish](const LLM& llm, const Inputs&... inputs, int64_t max_tokens, Real temperature,
               std::optional<int32_t> top_k, Real top_p, Real min_p, Real repetition_penalty,
               Real presence_penalty, Real frequency_penalty, std::optional<uint64_t> seed,
               const std::optional<Stops>& stop, bool ignore_eos, bool parse_special_tokens, bool use_cache,
               const std::optional<std::map<Token, float>>& logit_bias, std::optional<int> logprobs,
               bool prompt_logprobs, const std::optional<Schema>& json_schema, bool speculate) {
        std::vector<std::string> stops;
        if (stop) stops = stop->index() == 0 ? std::vector{std::get<0>(*stop)} : std::get<1>(*stop);
        return finish(
            start(llm,
                  {max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, presence_penalty,
                   frequency_penalty, seed, stops, ignore_eos, parse_special_tokens, use_cache,
                   logit_bias.value_or(std::map<Token, float>()), logprobs, prompt_logprobs,
                   json_schema ? std::optional(to_json(*json_schema)) : std::nullopt, speculate},
                  inputs...));
      },
      names..., "max_tokens"_a = GenerateOptions().max_tokens, "temperature"_a = nb::none(),
      "top_k"_a = nb::none(), "top_p"_a = nb::none(), "min_p"_a = nb::none(),
      "repetition_penalty"_a = nb::none(), "presence_penalty"_a = nb::none(),
      "frequency_penalty"_a = nb::none(), "seed"_a = nb::none(), "stop"_a = nb::none(),
      "ignore_eos"_a = false, "parse_special_tokens"_a = false, "use_cache"_a = true,
      "logit_bias"_a = nb::none(), "logprobs"_a = nb::none(), "prompt_logprobs"_a = false,
      "json_schema"_a = nb::none(), "speculate"_a = true, doc);
}

template <class Finish>
void bind_chatting(nb::class_<LLM>& type, const char* name, Finish finish, const char* doc) {
  bind_generating<Messages, Tools, Variables>(type, name, finish, doc, "messages"_a, nb::kw_only(),
                                              "tools"_a = nb::none(), "variables"_a = nb::none());
}

void bind_chat_template(nb::module_& module) {
  nb::class_<ChatPrompt>(module, "ChatPrompt")
      .def_ro("text", &ChatPrompt::text)
      .def_ro("tokens", &ChatPrompt::tokens);

  nb::class_<ChatTemplate>(module, "ChatTemplate",
                           "A Jinja template that renders as it does in transformers.")
      .def(nb::init<std::string, ChatTemplate::SpecialTokens>(), "source"_a, "special_tokens"_a = nb::dict())
      .def(
          "render",
          [](const ChatTemplate& self, const Messages& messages, const Tools& tools,
             const Variables& variables, bool add_generation_prompt) {
            const Chat chat = make_chat(messages, tools, variables, add_generation_prompt);
            const HostPause pause;
            return self.render(chat);
          },
          "messages"_a, nb::kw_only(), "tools"_a = nb::none(), "variables"_a = nb::none(),
          "add_generation_prompt"_a = true)
      .def_prop_ro("source", &ChatTemplate::source)
      .def_prop_ro("special_tokens", &ChatTemplate::special_tokens);
}

void bind_results(nb::module_& module) {
  nb::class_<TokenLogprobs>(module, "TokenLogprobs", "The model's own log-probabilities at one position.")
      .def_prop_ro("token", [](const TokenLogprobs& self) { return self.chosen.token; })
      .def_prop_ro("logprob", [](const TokenLogprobs& self) { return self.chosen.logprob; })
      .def_prop_ro("top", [](const TokenLogprobs& self) {
        std::vector<std::pair<Token, float>> top;
        top.reserve(self.top.size());
        for (const auto [token, logprob] : self.top) top.emplace_back(token, logprob);
        return top;
      });

  nb::class_<Completion>(module, "Completion")
      .def_ro("text", &Completion::text)
      .def_ro("tokens", &Completion::tokens)
      .def_ro("prompt_tokens", &Completion::prompt_tokens)
      .def_ro("cached_tokens", &Completion::cached_tokens)
      .def_ro("logprobs", &Completion::logprobs)
      .def_ro("prompt_logprobs", &Completion::prompt_logprobs)
      .def_prop_ro("finish_reason",
                   [](const Completion& self) {
                     return self.finish_reason ? std::optional(format_as(*self.finish_reason)) : std::nullopt;
                   })
      .def("__repr__", [](nb::handle self) {
        return nb::str("Completion(text={0.text!r}, finish_reason={0.finish_reason!r})").format(self);
      });

  nb::class_<SharedStream>(module, "Stream",
                           "Pieces of text as they are written. Dropping it cancels the rest.")
      .def("__iter__", [](nb::typed<nb::handle, SharedStream> self) { return self; })
      .def("__next__",
           [](SharedStream& self) {
             host_hooks.check_interrupt();  // list() and join() would not
             std::optional<std::string> piece = self.next();
             if (!piece) throw nb::stop_iteration();
             return *std::move(piece);
           })
      .def("close", &SharedStream::close)
      .def_prop_ro("completion", &SharedStream::completion, nb::rv_policy::move,
                   "What has been written so far.");
}

void bind_tokenizer(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def(
          "encode",
          [](const Tokenizer& self, std::string_view text, bool add_special_tokens,
             bool parse_special_tokens) {
            return self.encode(text, {add_special_tokens, parse_special_tokens});
          },
          "text"_a, nb::kw_only(), "add_special_tokens"_a = true, "parse_special_tokens"_a = false,
          WithoutGil())
      .def(
          "decode",
          [](const Tokenizer& self, const std::vector<Token>& tokens) { return self.decode(tokens); },
          "tokens"_a)
      .def("__len__", &Tokenizer::size)
      .def_prop_ro("bos", &Tokenizer::bos)
      .def_prop_ro("eos", &Tokenizer::eos);
}

}  // namespace

void bind_llm(nb::module_& module) {
  bind_results(module);
  bind_tokenizer(module);
  bind_chat_template(module);

  nb::class_<LLM> type(module, "LLM",
                       "A language model with its tokenizer. Calls from many threads share batches.");
  type.def(
          "__init__",
          [](LLM* self, const ModelName& model, std::optional<Device> device,
             const std::optional<WeightsName>& weights, std::optional<DType> kv,
             std::optional<int64_t> kv_memory, std::optional<int64_t> context, std::optional<int> threads,
             const std::optional<std::string>& chat_template,
             const std::optional<std::filesystem::path>& adapter) {
            const HostPause pause;
            const auto on_download = [](const DownloadProgress&) { host_hooks.check_interrupt(); };
            new (self) LLM(LLM::load(model_named(model), {device,
                                                          weights_named(weights),
                                                          kv,
                                                          kv_memory,
                                                          context,
                                                          threads,
                                                          on_download,
                                                          chat_template,
                                                          {},
                                                          {},
                                                          adapter}));
          },
          "model"_a, nb::kw_only(), "device"_a = nb::none(), "weights"_a = nb::none(), "kv"_a = nb::none(),
          "kv_memory"_a = nb::none(), "context"_a = nb::none(), "threads"_a = nb::none(),
          "chat_template"_a = nb::none(), "adapter"_a = nb::none())
      .def(
          "chat_prompt",
          [](const LLM& self, const Messages& messages, const Tools& tools, const Variables& variables,
             bool add_generation_prompt, bool parse_special_tokens) {
            const Chat chat = make_chat(messages, tools, variables, add_generation_prompt);
            const HostPause pause;
            return self.chat_prompt(chat, parse_special_tokens);
          },
          "messages"_a, nb::kw_only(), "tools"_a = nb::none(), "variables"_a = nb::none(),
          "add_generation_prompt"_a = true, "parse_special_tokens"_a = false,
          "The text and the tokens that chat gives the model.")
      .def_prop_ro("chat_template", &LLM::chat_template)
      .def(
          "logits", [](const LLM& self, const std::vector<Token>& tokens) { return self.logits(tokens); },
          "tokens"_a, WithoutGil(),
          "The float32 logits that follow each token: [tokens, vocabulary], on the CPU.")
      .def_prop_ro("tokenizer", &LLM::tokenizer)
      .def_prop_ro("device", &LLM::device)
      .def_prop_ro("max_length", &LLM::max_length);

  bind_generating<std::string_view>(type, "generate", whole,
                                    "Continues the prompt as raw text, without a chat template.", "prompt"_a,
                                    nb::kw_only());
  bind_generating<std::vector<std::string>>(
      type, "generate", [](std::vector<Completion> all) { return all; },
      "Continues each of the prompts, in shared batches.", "prompts"_a, nb::kw_only());
  bind_generating<std::string_view>(type, "stream", in_pieces, "The same as generate, piece by piece.",
                                    "prompt"_a, nb::kw_only());
  bind_chatting(type, "chat", whole,
                "The assistant's next message. Earlier turns are still in the KV cache.");
  bind_chatting(type, "stream_chat", in_pieces, "The same as chat, piece by piece.");
}

}  // namespace treadle::python
