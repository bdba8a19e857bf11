#include <treadle/engine/llm.hpp>

#include <array>
#include <mutex>
#include <utility>

#include <treadle/core/check.hpp>
#include <treadle/engine/generation_config.hpp>
#include <treadle/engine/shared_engine.hpp>
#include <treadle/models/adapter.hpp>
#include <treadle/models/loader.hpp>
#include <treadle/text/grammar/constraint.hpp>
#include <treadle/text/grammar/schema.hpp>

namespace treadle {

struct LLM::Shared {
  Shared(Tokenizer own_tokenizer, ChatTemplate own_template, GenerationConfig own_defaults, Decoder model,
         const EngineOptions& options)
      : tokenizer(std::move(own_tokenizer)),
        chat_template(std::move(own_template)),
        defaults(std::move(own_defaults)),
        engine(std::move(model), options) {}

  Request request_for(const Prompt& prompt, const GenerateOptions& options,
                      const std::shared_ptr<const Grammar>& grammar,
                      const std::shared_ptr<Constraint::Group>& group) {
    Request request = {
        .prompt = prompt.tokens,
        .max_tokens = options.max_tokens,
        .sampling = options.sampling_over(prompt.is_chat ? defaults.chat_sampling : defaults.sampling),
        .stop_tokens = options.ignore_eos ? std::vector<Token>() : defaults.stop_tokens,
        .use_cache = options.use_cache,
        .logprobs = options.logprobs,
        .speculates = options.speculate};
    if (options.prompt_logprobs) request.keep_logits_from = 0;
    if (grammar) {
      std::call_once(has_token_tree, [this] { token_tree = std::make_shared<TokenTree>(tokenizer); });
      request.constraint = std::make_shared<Constraint>(grammar, token_tree, request.stop_tokens, group);
    }
    return request;
  }

  const Tokenizer tokenizer;
  const ChatTemplate chat_template;
  const GenerationConfig defaults;
  SharedEngine engine;
  std::once_flag has_token_tree;
  std::shared_ptr<const TokenTree> token_tree;
};

LLM LLM::load(const std::string& model, const LoadOptions& options) {
  const Device device = options.prepare_device();
  const std::filesystem::path path = locate_supported_model(model, options.on_download);
  const std::unique_ptr<Checkpoint> checkpoint = open_with_adapter(path, options.adapter, options.weights);
  Tokenizer tokenizer = Tokenizer::load(path);
  ChatTemplate chat_template = ChatTemplate::load(path, tokenizer);
  if (const auto source =
          options.chat_template ? options.chat_template : read_adapter_template(options.adapter))
    chat_template = ChatTemplate(*source, chat_template.special_tokens());
  GenerationConfig defaults = GenerationConfig::read(path);
  if (tokenizer.eos()) defaults.stop_tokens.push_back(*tokenizer.eos());
  EngineOptions engine_options = options.engine_options();
  engine_options.vocabulary = tokenizer.size();
  Decoder decoder = load_decoder(*checkpoint, options.weights, device);
  return LLM(std::make_shared<Shared>(std::move(tokenizer), std::move(chat_template), std::move(defaults),
                                      std::move(decoder), engine_options));
}

Prompt LLM::prompt(std::string_view text, bool parse_special_tokens) const {
  std::vector<Token> tokens = tokenizer().encode(text, {.parse_special_tokens = parse_special_tokens});
  if (tokens.empty() && tokenizer().bos()) tokens = {*tokenizer().bos()};
  return {std::move(tokens)};
}

ChatPrompt LLM::chat_prompt(const Chat& chat, bool parse_special_tokens) const {
  return chat_template().encode(chat, tokenizer(), parse_special_tokens);
}

Generation LLM::start(std::span<const Prompt> prompts, const GenerateOptions& options, int copies) const {
  options.validate();
  const auto grammar = options.json_schema ? grammar::of_schema(*options.json_schema) : options.grammar;
  const auto group = std::make_shared<Constraint::Group>();
  std::vector<Generation::Task> tasks;
  for (const Prompt& prompt : prompts) {
    shared_->engine.engine().check_prompt(prompt.tokens);  // before it is copied
    for (int copy = 0; copy < copies; ++copy) {
      tasks.push_back({shared_->request_for(prompt, options, grammar, group), !prompt.is_chat});
      tasks.back().request.sampling.seed += copy;
    }
  }
  return {{shared_, &shared_->engine}, tokenizer(), std::move(tasks), options};
}

LLM::Stream LLM::stream(std::string_view text, const GenerateOptions& options) const {
  return Stream(start(std::array{prompt(text, options.parse_special_tokens)}, options));
}

Completion LLM::generate(std::string_view text, const GenerateOptions& options) const {
  return stream(text, options).finish();
}

std::vector<Completion> LLM::generate(std::span<const std::string> texts,
                                      const GenerateOptions& options) const {
  std::vector<Prompt> prompts;
  for (const std::string& text : texts) prompts.push_back(prompt(text, options.parse_special_tokens));
  return start(prompts, options).finish();
}

LLM::Stream LLM::stream_chat(const Chat& chat, const GenerateOptions& options) const {
  return Stream(
      start(std::array{Prompt{chat_prompt(chat, options.parse_special_tokens).tokens, true}}, options));
}

Completion LLM::chat(const Chat& chat, const GenerateOptions& options) const {
  return stream_chat(chat, options).finish();
}

Tensor LLM::logits(std::span<const Token> tokens) const {
  const auto order =
      shared_->engine.submit({{.prompt = {tokens.begin(), tokens.end()}, .keep_logits_from = 0}});
  std::vector<SharedEngine::News> news;
  while (news.empty()) news = shared_->engine.wait(*order);  // it draws nothing, so the first news is its end
  if (news[0].error) std::rethrow_exception(news[0].error);
  return order->finished(0).joined_logits();
}

void LLM::drive(const std::stop_token& stop) const { shared_->engine.drive(stop); }
EngineStatistics LLM::statistics() const { return shared_->engine.statistics(); }
const Tokenizer& LLM::tokenizer() const { return shared_->tokenizer; }
const ChatTemplate& LLM::chat_template() const { return shared_->chat_template; }
Device LLM::device() const { return shared_->engine.engine().model().device(); }
int64_t LLM::max_length() const { return shared_->engine.engine().max_length(); }
int64_t LLM::parallel() const { return shared_->engine.engine().parallel(); }

std::optional<std::string_view> LLM::Stream::next() {
  const std::string& text = completion().text;
  const size_t written = text.size();
  while (!generation_.is_finished() && text.size() == written) generation_.advance();
  if (text.size() == written) return std::nullopt;
  return std::string_view(text).substr(written);
}

}  // namespace treadle
