#include <treadle/server/job.hpp>

#include <charconv>
#include <nlohmann/json.hpp>

#include <treadle/text/grammar/schema.hpp>

namespace treadle::server {
namespace {

constexpr int kMaxCopies = 128;
constexpr size_t kMaxPrompts = 4096;
constexpr size_t kMaxStops = 32;
constexpr size_t kMaxStopBytes = 256;
constexpr int64_t kMaxEchoedItems = 2'000'000;    // tokens and their alternatives, in one reply
constexpr int64_t kDefaultCompletionTokens = 16;  // OpenAI's

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  if (!field) return stops;
  for (const Field& stop : field.is_list() ? field.items(0, kMaxStops) : std::vector{field}) {
    if (stop.text().empty() || stop.text().size() > kMaxStopBytes)
      refuse(stop.path(), "must have from 1 to {} bytes", kMaxStopBytes);
    stops.push_back(stop.text());
  }
  return stops;
}

std::map<Token, float> read_logit_bias(const Field& field) {
  std::map<Token, float> biases;
  if (!field) return biases;
  for (const auto& [id, bias] : field.object().items()) {
    Token token = 0;
    const auto [end, error] = std::from_chars(id.data(), id.data() + id.size(), token);
    if (error != std::errc() || end != id.data() + id.size())
      refuse(field.path(), "must have token ids for keys, not {:.40?}", id);
    biases[token] = Field(&bias, field.path()).number();
  }
  return biases;
}

GenerateOptions read_options(Fields& body) {
  GenerateOptions options;
  const std::pair<const char*, std::optional<float>*> numbers[] = {
      {"temperature", &options.temperature},
      {"top_p", &options.top_p},
      {"min_p", &options.min_p},
      {"repetition_penalty", &options.repetition_penalty},
      {"presence_penalty", &options.presence_penalty},
      {"frequency_penalty", &options.frequency_penalty}};
  for (const auto& [name, setting] : numbers) {
    if (const Field field = body[name]) *setting = field.number();
  }
  if (const Field field = body["top_k"]) options.top_k = std::max<int64_t>(field.integer(-1, INT32_MAX), 0);
  if (const Field field = body["seed"]) {
    const bool is_unsigned = field.json().is_number_unsigned();
    options.seed = is_unsigned ? field.json().get<uint64_t>() : field.integer(INT64_MIN, INT64_MAX);
  }
  options.stop = read_stops(body["stop"]);
  options.logit_bias = read_logit_bias(body["logit_bias"]);
  options.ignore_eos = body["ignore_eos"].flag_or(false);
  options.use_cache = body["cache_prompt"].flag_or(true);
  options.validate();
  return options;
}

/// An echo multiplies the request's size, and the reply is built whole in memory.
void check_echo_size(const Job& job) {
  int64_t tokens = 0;
  for (const Prompt& prompt : job.prompts) tokens += std::ssize(prompt.tokens);
  const int64_t items = tokens * job.copies * (1 + job.options.logprobs.value_or(0));
  if (items <= kMaxEchoedItems) return;
  refuse("echo",
         "would repeat {} tokens and alternatives, but a reply holds at most {}; lower n or logprobs, or "
         "send fewer prompts",
         items, kMaxEchoedItems);
}

}  // namespace

Job read_common_fields(Fields& body) {
  Job job = {.options = read_options(body), .streams = body["stream"].flag_or(false)};
  if (const Field field = body["n"]) job.copies = static_cast<int>(field.integer(1, kMaxCopies));
  if (const Field field = body["stream_options"]) {
    Fields wanted(field);
    job.usage_at_end = wanted["include_usage"].flag_or(false);
    job.usage_throughout = wanted["continuous_usage_stats"].flag_or(false);
    wanted.ignore({"include_obfuscation"});
    wanted.refuse_others();
  }
  // These could not change the answer.
  body.ignore({"user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
               "prompt_cache_key", "prompt_cache_retention"});
  return job;
}

std::optional<std::string> read_response_format(Fields& body) {
  const Field field = body["response_format"];
  if (!field) return std::nullopt;
  Fields format(field);
  const std::string type = format["type"].one_of({"text", "json_object", "json_schema"});
  std::string schema = R"({"type": "object"})";
  if (type == "json_schema") {
    Fields named(format["json_schema"]);
    schema = to_text(named["schema"].object());
    named.ignore({"name", "description", "strict"});
    named.refuse_others();
  }
  format.refuse_others();
  if (type == "text") return std::nullopt;
  if (!read_stops(body["stop"]).empty())
    refuse("stop", "cannot be used with response_format, whose JSON it would cut short");
  return schema;
}

std::vector<Token> read_tokens(const Field& field, const Tokenizer& tokenizer) {
  if (!field.is_list()) refuse(field.path(), "must be an array of token ids");
  std::vector<Token> tokens;
  for (const UserJson& id : field.json())
    tokens.push_back(static_cast<Token>(Field(&id, field.path()).integer(0, tokenizer.size() - 1)));
  return tokens;
}

void check_length(const Prompt& prompt, const LLM& llm, const std::string& field) {
  if (prompt.tokens.empty()) refuse(field, "must not be empty");
  if (std::ssize(prompt.tokens) <= llm.max_length()) return;
  throw ApiError(400,
                 fmt::format("{} has {} tokens, but the context holds {}; shorten it", field,
                             prompt.tokens.size(), llm.max_length()),
                 "context_length_exceeded", field);
}

Job read_completion_job(Fields& body, const LLM& llm, const Admit& admit) {
  Job job = read_common_fields(body);
  const Field max_tokens = body["max_tokens"];
  job.options.max_tokens = max_tokens ? max_tokens.integer(0, INT64_MAX) : kDefaultCompletionTokens;
  if (const Field field = body["max_completion_tokens"]) job.options.max_tokens = field.integer(0, INT64_MAX);
  if (const Field field = body["logprobs"])
    job.options.logprobs = field.integer(0, TokenLogprobs::kMaxAlternatives);
  job.echoes = body["echo"].flag_or(false);
  job.options.prompt_logprobs = job.echoes && job.options.logprobs;
  if (const Field field = body["best_of"]; field && field.integer(1, kMaxCopies) > job.copies)
    refuse(field.path(), "is not supported above n");
  if (const Field field = body["suffix"]; field && !field.text().empty())
    refuse(field.path(), "is not supported");
  const bool parses_special_tokens = body["parse_special_tokens"].flag_or(false);

  const Field given = body["prompt"];
  const bool is_several = given.is_list() && !given.json().empty() && !given.json()[0].is_number();
  const std::vector<Field> prompts = is_several ? given.items(1, kMaxPrompts) : std::vector{given};
  const std::optional<std::string> schema = read_response_format(body);
  body.refuse_others();

  admit(std::ssize(prompts) * job.copies);
  if (schema) job.options.grammar = blaming("response_format", [&] { return grammar::of_schema(*schema); });
  for (const Field& prompt : prompts) {
    job.prompts.push_back(prompt.is_list() ? Prompt{read_tokens(prompt, llm.tokenizer())}
                                           : llm.prompt(prompt.text(), parses_special_tokens));
    check_length(job.prompts.back(), llm, prompt.path());
  }
  if (job.echoes) check_echo_size(job);
  return job;
}

}  // namespace treadle::server
