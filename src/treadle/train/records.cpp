#include <treadle/train/records.hpp>

#include <algorithm>
#include <nlohmann/json.hpp>

#include <treadle/core/check.hpp>
#include <treadle/text/jinja/fixed_time.hpp>
#include <treadle/text/user_json.hpp>

namespace treadle::training {
namespace {

constexpr std::string_view kRoles[] = {"system", "developer", "user", "assistant", "tool", "ipython"};

/// Friday 26 July 2024, which Llama's templates fall back on. With today's, tomorrow's rows would differ.
constexpr std::tm kTemplateDate = {.tm_mday = 26, .tm_mon = 6, .tm_year = 124, .tm_wday = 5, .tm_yday = 207};

/// Null if it is absent: tables that are exported as JSON write their empty cells so.
const UserJson& member(const UserJson& object, const char* key) {
  static const UserJson absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

const std::string& text_member(const UserJson& object, const char* key) {
  const UserJson& value = member(object, key);
  TREADLE_CHECK(!value.is_null(), "it has no {:?}", key);
  TREADLE_CHECK(value.is_string(), "its {:?} must be a string, but is a JSON {}", key, value.type_name());
  return value.get_ref<const std::string&>();
}

template <class Range>
size_t shared_start(const Range& first, const Range& second) {
  return std::ranges::mismatch(first, second).in1 - first.begin();
}

struct Turn {
  Message message;
  bool is_learned;
};

Turn read_turn(UserJson message) {
  TREADLE_CHECK(message.is_object(), R"(it must be an object with a "role" and a "content")");
  const std::string role = text_member(message, "role");
  TREADLE_CHECK(std::ranges::count(kRoles, role) > 0, "its role {:?} is none of {}", role.substr(0, 40),
                fmt::join(kRoles, ", "));
  if (member(message, "tool_calls").is_array()) {
    if (member(message, "content").is_null()) message["content"] = "";
    for (UserJson& call : message["tool_calls"]) {  // OpenAI quotes the arguments; templates want an object
      const UserJson& arguments = member(member(call, "function"), "arguments");
      if (arguments.is_string())
        call["function"]["arguments"] = parse_user_json(arguments.get<std::string>(), "its \"arguments\"");
    }
  }
  text_member(message, "content");
  const UserJson& weight = member(message, "weight");
  TREADLE_CHECK(weight.is_null() || weight == 0 || weight == 1, "its \"weight\" must be 0 or 1");
  return {{.fields = to_text(message)}, role == "assistant" && weight != 0};
}

/// The messages under `key`, where a string stands for one in `usual_role`, if that is given.
std::vector<Turn> read_turns(const UserJson& record, const char* key, const char* usual_role = nullptr) {
  const UserJson& list = member(record, key);
  if (usual_role != nullptr && !list.is_array())
    return {read_turn({{"role", usual_role}, {"content", text_member(record, key)}})};
  TREADLE_CHECK(list.is_array(), "its {:?} must be a list, but is a JSON {}", key, list.type_name());
  std::vector<Turn> turns;
  for (const UserJson& message : list) {
    try {
      turns.push_back(read_turn(message));
    } catch (const Error& error) {
      fail("{}[{}]: {}", key, turns.size(), error.what());
    }
  }
  return turns;
}

/// Blanks after an answer's last special token only part it from the next turn.
void trim_after_last_special(std::vector<Token>& tokens, size_t start, const Tokenizer& tokenizer) {
  for (size_t end = tokens.size(); end > start; --end) {
    const std::string bytes = tokenizer.bytes(tokens[end - 1]);
    if (bytes.empty()) return tokens.resize(end);
    if (bytes.find_first_not_of(" \t\r\n") != std::string::npos) return;
  }
}

/// An answer after the prompt that the model would be given for it, up to the token that stops it.
Document encode_answer(Chat chat, const Message& answer, const Encoding& encoding) {
  const ChatPrompt prompt = encoding.chat_template.encode(chat, encoding.tokenizer);
  chat.add_generation_prompt = false;
  chat.messages.push_back(answer);
  ChatPrompt whole = encoding.chat_template.encode(chat, encoding.tokenizer);
  if (!whole.text.starts_with(prompt.text)) {
    // Only the opening of the answer may differ, or other people's words would be taken for part of it.
    chat.messages.pop_back();
    TREADLE_CHECK(
        shared_start(whole.text, prompt.text) >=
            shared_start(encoding.chat_template.render(chat), prompt.text),
        "the chat template rewrites the prompt once the answer follows it, so the two cannot be told apart");
  }
  const size_t start = shared_start(whole.tokens, prompt.tokens);
  std::vector<Token>& tokens = whole.tokens;
  const auto stop = std::ranges::find_first_of(std::span(tokens).subspan(start), encoding.stop_tokens);
  tokens.resize(std::min<size_t>(tokens.size(), stop - std::span(tokens).begin() + 1));
  trim_after_last_special(tokens, start, encoding.tokenizer);
  encoding.close(tokens);
  std::vector<bool> learned(start, false);
  learned.resize(tokens.size(), true);
  return {std::move(tokens), std::move(learned)};
}

std::vector<Document> encode_chat(const std::vector<Turn>& turns, const UserJson& record,
                                  const Encoding& encoding) {
  const auto as_text = [&](const char* key) {
    return member(record, key).is_null() ? "" : to_text(member(record, key));
  };
  const jinja::FixedTime date(kTemplateDate);
  Chat chat = {.tools = as_text("tools"), .variables = as_text("chat_template_kwargs")};
  std::vector<Document> documents;
  for (const Turn& turn : turns) {
    if (turn.is_learned && !chat.messages.empty()) {
      Document next = encode_answer(chat, turn.message, encoding);
      if (!documents.empty() &&
          shared_start(documents.back().tokens, next.tokens) == documents.back().tokens.size()) {
        std::copy(documents.back().learned.begin(), documents.back().learned.end(), next.learned.begin());
        documents.pop_back();
      }
      documents.push_back(std::move(next));
    }
    chat.messages.push_back(turn.message);
  }
  TREADLE_CHECK(!documents.empty(), "it has no answer from the assistant to learn");
  return documents;
}

/// For a model without a chat template: the prompt as `generate` would encode it, and then the completion.
Document encode_continuation(const std::string& prompt, const std::string& completion,
                             const Encoding& encoding) {
  std::vector<Token> tokens = encoding.tokenizer.encode(prompt);
  if (tokens.empty() && encoding.tokenizer.bos()) tokens = {*encoding.tokenizer.bos()};
  const size_t start = tokens.size();
  if (std::vector<Token> joined = encoding.tokenizer.encode(prompt + completion);
      shared_start(tokens, joined) == start) {
    tokens = std::move(joined);  // so that the completion does not gain the space that starts a text
  } else {
    std::ranges::copy(encoding.tokenizer.encode(completion, {.add_special_tokens = false}),
                      std::back_inserter(tokens));
  }
  encoding.close(tokens);
  std::vector<bool> learned(start, false);
  learned.resize(tokens.size(), true);
  return {std::move(tokens), std::move(learned)};
}

}  // namespace

std::optional<Token> Encoding::bos() const {
  const std::vector<Token> added = tokenizer.encode("");
  return !added.empty() && added.front() == tokenizer.bos() ? tokenizer.bos() : std::nullopt;
}

void Encoding::close(std::vector<Token>& tokens) const {
  if (!stop_tokens.empty() && (tokens.empty() || std::ranges::count(stop_tokens, tokens.back()) == 0))
    tokens.push_back(stop_tokens.front());
}

void Encoding::check(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    TREADLE_CHECK(token < vocabulary, "it needs token {}, but the model's vocabulary has only {}", token,
                  vocabulary);
  }
}

std::vector<Document> encode_record(std::string_view line, const Encoding& encoding) {
  const UserJson record = parse_user_json(line, "it");
  const auto has = [&](const char* key) { return !member(record, key).is_null(); };
  if (has("messages")) return encode_chat(read_turns(record, "messages"), record, encoding);
  if (has("completion") || (has("prompt") && !has("text"))) {
    if (encoding.chat_template.source().empty() && !member(record, "prompt").is_array())
      return {
          encode_continuation(text_member(record, "prompt"), text_member(record, "completion"), encoding)};
    std::vector<Turn> turns = read_turns(record, "prompt", "user");
    for (Turn& turn : turns) turn.is_learned = false;
    std::ranges::move(read_turns(record, "completion", "assistant"), std::back_inserter(turns));
    return encode_chat(turns, record, encoding);
  }
  TREADLE_CHECK(has("text"), R"(it must be an object with "text", "messages", or "prompt" and "completion")");
  const std::string& text = text_member(record, "text");
  if (text.empty()) return {};
  std::vector<Token> tokens = encoding.tokenizer.encode(text);
  encoding.close(tokens);
  return {{std::move(tokens)}};
}

}  // namespace treadle::training
