// The functions that transformers gives every template.
#include <ctime>
#include <utility>

#include <treadle/core/platform.hpp>
#include <treadle/text/jinja/builtins.hpp>
#include <treadle/text/jinja/fixed_time.hpp>
#include <treadle/text/jinja/limits.hpp>
#include <treadle/text/jinja/operators.hpp>
#include <treadle/text/jinja/printing.hpp>

namespace treadle::jinja {
namespace {

thread_local const std::tm* fixed_time = nullptr;

Value range(const Arguments& arguments) {
  const Arguments args = arguments.bound("range", "start stop? step=1");
  if (args[1].is(Type::None)) return {count_between(0, args[0].integer(), 1), Type::Range};
  return {count_between(args[0].integer(), args[1].integer(), args[2].integer()), Type::Range};
}

Value dict(const Arguments& arguments) {
  TREADLE_CHECK(arguments.positional.size() <= 1, "a dict is made from at most one other value");
  Entries entries;
  for (const Value& source : arguments.positional) {
    const Value pairs = source.defined().is(Type::Dict) ? pairs_of(source) : source.iterate();
    for (const Value& item : pairs.items()) {
      const Value pair = item.iterate();
      TREADLE_CHECK(pair.items().size() == 2, "a dict is made from pairs");
      assign(entries, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) assign(entries, name, value);
  return entries;
}

Value raise_exception(const Arguments& arguments) {
  const Text message = to_text(arguments.bound("raise_exception", "message")[0]);
  const Text one_line = replace(message, "\n", Text(" "), -1);
  fail<TemplateError>("the chat template refuses this chat: {:.1000}", one_line.view());
}

Value strftime_now(const Arguments& arguments) {
  const Text pattern = arguments.bound("strftime_now", "format")[0].text();
  const std::tm now = fixed_time != nullptr ? *fixed_time : platform::local_time();
  const std::string_view source = pattern.view();
  Writer out;
  size_t done = 0;
  for (size_t at = 0; (at = source.find('%', done)) != std::string::npos;) {
    out.add(pattern, done, at);
    const std::string code(source.substr(at, source.substr(at).starts_with("%-") ? 3 : 2));
    if (code.size() < 2 ||
        std::string_view("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyYzZ%").find(code.back()) == std::string::npos) {
      refuse(fmt::format("the date format {:?}", code));
    }
    char field[100];
    const bool is_zone = code.back() == 'z' || code.back() == 'Z';  // Python's local time has none
    if (!is_zone) out.add({field, std::strftime(field, sizeof field, code.c_str(), &now)});
    spend(kStepWork);
    done = at + code.size();
  }
  return out.add(pattern, done, pattern.size()).take();
}

}  // namespace

FixedTime::FixedTime(const std::tm& time) : time_(time), outer_(std::exchange(fixed_time, &time_)) {}
FixedTime::~FixedTime() { fixed_time = outer_; }

std::optional<Value> find_global(std::string_view name, std::deque<Entries>& namespaces) {
  if (name == "range") return Value::function(range);
  if (name == "dict") return Value::function(dict);
  if (name == "raise_exception") return Value::function(raise_exception);
  if (name == "strftime_now") return Value::function(strftime_now);
  if (name == "namespace") {
    return Value::function([&namespaces](const Arguments& arguments) {
      return Value::name_space(namespaces.emplace_back(dict(arguments).entries()));
    });
  }
  if (name == "cycler" || name == "joiner" || name == "lipsum") refuse(fmt::format("the function {}", name));
  return std::nullopt;
}

}  // namespace treadle::jinja
