// The command line: flags in, a command out. The exit status is 1 for a failure and 2 for wrong usage.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <map>

#include <cli/commands.hpp>
#include <cli/output.hpp>
#include <treadle/core/check.hpp>

namespace treadle::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

/// Strictly decimal: the parser's own conversion reads 010 as 8, an empty value as 0 and -1 as 2^64 - 1.
template <class Number>
Number parse_number(const std::string& flag, std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && end == text.end()) return value;
  if constexpr (std::is_integral_v<Number>) {
    fail<OptionError>("{} needs a whole number from {} to {}, not {:?}", flag,
                      std::numeric_limits<Number>::min(), std::numeric_limits<Number>::max(), text);
  }
  fail<OptionError>("{} needs a number such as 0.5, not {:?}", flag, text);
}

int64_t parse_size(const std::string& flag, const std::string& text) {
  static const std::map<std::string, double> units = {
      {"", 1},         {"b", 1},        {"kb", 1e3},     {"mb", 1e6},    {"gb", 1e9},
      {"tb", 1e12},    {"k", 0x1p10},   {"m", 0x1p20},   {"g", 0x1p30},  {"t", 0x1p40},
      {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  double count = 0;
  const char* rest = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  const auto unit = units.find(CLI::detail::to_lower(CLI::detail::trim_copy(rest)));
  if (unit == units.end() || !(count > 0 && count * unit->second < 0x1p60)) {
    fail<OptionError>("{} needs a size such as 500MB or 2GiB, not {:?}", flag, text);
  }
  return std::llround(count * unit->second);
}

class Flags {
 public:
  Flags(CLI::App& parent, const char* name, const char* description, Common& common)
      : app(*parent.add_subcommand(name, description)), common_(common) {
    app.add_option("-m,--model", common.model,
                   "A hub name, NAME:TAG for a GGUF file there, a folder or a GGUF file")
        ->required()
        ->type_name("MODEL");
    app.add_flag("--json", common.json, "Print the result as JSON");
  }

  template <class Number>
  void number(const std::string& names, Number& value, const std::string& help) {
    parsed(names, "N", help + fmt::format(" (default {})", value), value, parse_number<Number>);
  }
  template <class Number>
  void number(const std::string& names, std::optional<Number>& value, const std::string& help) {
    parsed(names, std::is_integral_v<Number> ? "N" : "X", help, value, parse_number<Number>);
  }

  void text(const std::string& name, const std::string& placeholder, std::optional<std::string>& value,
            const std::string& help) {
    parsed(name, placeholder, help, value,
           [](const std::string&, const std::string& given) { return given; });
  }

  template <class Bytes>
  void size(const std::string& name, Bytes& value, const std::string& help) {
    parsed(name, "SIZE", help, value, parse_size);
  }

  void chat_template(std::string& file) {
    app.add_option("--template", file, "A Jinja chat template, in place of the model's own")
        ->type_name("FILE");
  }

  void weights(const char* help = "auto keeps the model's own; q4_k_m is the small one to prefer") {
    parsed("--weights", weights_names(), help, common_.load.weights, parse_weights);
  }

  void adapter() {
    text("--adapter", "DIR", common_.load.adapter, "A LoRA adapter in PEFT's format, to merge in");
  }

  void threads() {
    number("--threads", common_.load.threads, "CPU threads (default: one for each usable core)");
  }

  void device() {
    choice("--device", common_.load.device, {Device::cpu, Device::cuda}, "auto is the GPU if there is one");
  }

  void precision(std::optional<DType>& dtype) {
    choice("--precision", dtype, {DType::f32, DType::bf16}, "Of products; auto is bf16 on a GPU that has it");
  }

  /// Stays unset unless it is given.
  void flag(const std::string& name, std::optional<bool>& value, const std::string& help) {
    app.add_flag_callback(name, [&value] { value = true; }, help);
  }

  void loading(const char* about_context = "The most tokens in a sequence (default: the model's limit)") {
    const auto dtypes = {DType::f32, DType::bf16, DType::f16};
    device();
    weights();
    choice("--kv", common_.load.kv, dtypes, "The KV cache's dtype; auto is that of the weights, or 16-bit");
    size("--kv-memory", common_.load.kv_memory, "The most that the KV cache may grow to, such as 2GB");
    threads();
    number("--context", common_.load.context, about_context);
  }

  void sampling(GenerateOptions& options) {
    number("--temperature", options.temperature, "Higher is more varied; 0 is greedy");
    number("--top-k", options.top_k, "Keep the N likeliest tokens; 0 keeps all");
    number("--top-p", options.top_p, "Keep the likeliest tokens whose probabilities reach X");
    number("--min-p", options.min_p, "Keep tokens at least X times as likely as the best");
    number("--repetition-penalty", options.repetition_penalty,
           "Above 1, discourages tokens already in the text");
    number("--presence-penalty", options.presence_penalty,
           "Subtracted from the logits of tokens already generated");
    number("--frequency-penalty", options.frequency_penalty, "The same, once for each time that they were");
    number("--seed", options.seed, "Makes sampling repeatable");
  }

  void stops(GenerateOptions& options) {
    const auto add = [&options](const std::string& text) { options.stop.push_back(text); };
    app.add_option_function<std::string>("--stop", add, "End before this text; may be repeated")
        ->trigger_on_parse();
  }

  template <class Command>
  void runs(const Command& command) {
    app.callback([&common = common_, &command] { run(common, command); });
  }

  CLI::App& app;

 private:
  template <class Value, class Parse>
  void parsed(const std::string& names, const std::string& placeholder, const std::string& help, Value& value,
              const Parse& parse) {
    const auto assign = [&value, parse, flag = names.substr(names.rfind("--"))](const std::string& text) {
      value = parse(flag, text);
    };
    app.add_option_function<std::string>(names, assign, help)->type_name(placeholder)->take_last();
  }

  template <class Enum>
  void choice(const std::string& name, std::optional<Enum>& value, std::initializer_list<Enum> options,
              const std::string& help) {
    const std::string all = fmt::format("auto|{}", fmt::join(options.begin(), options.end(), "|"));
    parsed(name, all, help, value,
           [all, known = std::vector(options)](const std::string& flag, const std::string& text) {
             for (const Enum option : known) {
               if (text == format_as(option)) return std::optional(option);
             }
             if (text != "auto") fail<OptionError>("{} must be one of {}, not {:?}", flag, all, text);
             return std::optional<Enum>();
           });
  }

  Common& common_;
};

void add_serve_flags(Flags& flags, ServeCommand& serve, LoadOptions& load) {
  ServerOptions& options = serve.options;
  flags.app.add_option("--host", options.host, "The address to listen on (default 127.0.0.1)")
      ->type_name("ADDRESS");
  flags.number("--port", options.port, "0 takes any free one");
  flags.text("--api-key", "KEY", options.api_key, "Required of clients (default: TREADLE_API_KEY)");
  flags.app.add_flag("--no-api-key", options.no_api_key, "Serve other machines without a key");
  flags.app
      .add_option("--allow-host", options.allowed_hosts,
                  "A name that a proxy on this machine is reached by; may be repeated")
      ->type_name("NAME")
      ->allow_extra_args(false);
  flags.text("--name", "NAME", serve.name, "What clients must call the model (default: anything)");
  flags.chat_template(serve.template_file);
  flags.number("--parallel", load.parallel, "The most completions computed at once (default 256)");
  flags.number("--queue", options.queue, "The most that wait; further ones get a 503");
  flags.number("--chunk-tokens", load.chunk_tokens,
               "The most tokens in a step (default 512, or 2048 on a GPU)");
  flags.size("--max-body", options.max_body_bytes, "The longest request (default 4MiB)");
  flags.number("--timeout", options.timeout_seconds, "Seconds that a slow client is waited for");
  flags.number("--drain", options.drain_seconds, "Seconds that requests get to finish after a signal");
  flags.app.add_flag("--log", serve.logs, "Print each generation's counts and time, but never its text");
  flags.adapter();
  flags.loading();
}

void add_train_flags(Flags& flags, TrainCommand& train) {
  TrainOptions& options = train.options;
  TrainSettings& settings = options.settings;
  flags.app.add_option("--data", train.data, "Plain text or JSON Lines; takes several")
      ->required()
      ->type_name("FILE");
  flags.app.add_option("-o,--output", train.out, "For the model, its checkpoint and its metrics")
      ->required()
      ->type_name("DIR");
  flags.app.add_flag("--resume", options.resume, "Go on from the checkpoint in DIR, if there is one");
  flags.app.add_flag("--force", options.force, "Replace a model or a run in DIR");
  flags.flag("--from-scratch", settings.from_scratch,
             "Start from random weights; MODEL may be a config.json");
  flags.text("--tokenizer", "MODEL", options.tokenizer, "From scratch, the model to take the tokenizer from");
  flags.number("--lora", settings.lora, "Train an adapter of this rank, and not the model's weights");
  flags.number("--lora-alpha", settings.lora_alpha,
               "Scales the adapter by X / rank (default: twice the rank)");
  flags.app
      .add_option("--lora-targets", settings.lora_targets,
                  "Such as q_proj,v_proj (default: every projection)")
      ->delimiter(',')
      ->type_name("NAMES");
  flags.chat_template(train.template_file);
  flags.number("--context", settings.context, "The tokens in a row (default 1024, or the model's limit)");
  flags.flag("--truncate", settings.truncate,
             "Cut off chats that do not fit a row, instead of refusing them");
  flags.number("--batch", settings.batch, "Rows in a pass (default: 1024 tokens' worth, or 8192 on a GPU)");
  flags.number("--accumulate", settings.accumulate, "Passes in a step (default 1)");
  flags.number("--steps", settings.steps, "The length of the run");
  flags.number("--epochs", settings.epochs, "The same, in passes over the data (default 1)");
  flags.number("--minutes", options.minutes, "End early after this long, saving as usual");
  flags.number("--lr,--learning-rate", settings.learning_rate,
               "Its peak (default 2e-5; 2e-4 for LoRA; 6e-4 from scratch)");
  flags.number("--warmup", settings.warmup, "Steps to reach that peak (default: a twentieth)");
  flags.text("--schedule", "cosine|linear|constant", settings.schedule, "How the rate falls from there");
  flags.number("--weight-decay", settings.weight_decay, "Of matrices (default 0; 0.1 from scratch)");
  flags.number("--clip", settings.clip, "The largest norm of the gradients; 0 for any (default 1)");
  flags.number("--seed", settings.seed, "Of new weights and the shuffle (default 0)");
  flags.number("--validation", settings.validation, "The share of rows to hold out (default 0.02)");
  flags.app.add_option("--validation-data", train.validation_data, "Validate on this instead")
      ->type_name("FILE");
  flags.number("--validate-every", settings.validate_every, "Steps between validations");
  flags.number("--save-every", settings.save_every, "Steps between checkpoints (default: every ten minutes)");
  flags.app.add_flag("--no-save", options.no_save, "Write only the metrics, to try settings or time them");
  flags.flag("--checkpoint-activations", settings.checkpoint_activations,
             "Save memory by running each block again in backward");
  flags.precision(settings.precision);
  flags.weights("Of the frozen model with --lora, and otherwise of the saved one");
  flags.device();
  flags.threads();
}

int parse_and_run(int argc, char** argv) {
  CLI::App app("Runs and trains language models on the CPU or an NVIDIA GPU.", "treadle");
  app.set_version_flag("--version", "treadle " TREADLE_VERSION);
  app.require_subcommand(0, 1);
  Common common{.load = {.on_download = ProgressBar()}};

  GenerateCommand generate;
  Flags generate_flags(app, "generate", "Continue a text", common);
  generate_flags.app.add_option("PROMPT", generate.prompt, "The text, or - to read it from standard input")
      ->required();
  generate_flags.number("-n,--max-tokens", generate.options.max_tokens, "The most tokens to generate");
  generate_flags.sampling(generate.options);
  generate_flags.stops(generate.options);
  generate_flags.text("--schema", "JSON", generate.options.json_schema,
                      "Write JSON that is valid under this schema");
  generate_flags.app.add_flag("--ignore-eos", generate.options.ignore_eos,
                              "Go on past the model's end-of-text token");
  generate_flags.app.add_flag_callback(
      "--no-speculation", [&] { generate.options.speculate = false; },
      "Compute one token a step, even where the text repeats");
  generate_flags.app.add_flag("--special", generate.options.parse_special_tokens,
                              "Recognise control tokens in the prompt");
  generate_flags.adapter();
  generate_flags.loading();
  generate_flags.runs(generate);

  ChatCommand chat;
  Flags chat_flags(app, "chat", "Talk with a model", common);
  chat_flags.text("--system", "TEXT", chat.system, "The system message");
  chat_flags.chat_template(chat.template_file);
  chat_flags.app
      .add_option("--variables", chat.variables, R"(For the template, such as {"enable_thinking": false})")
      ->type_name("JSON");
  chat_flags.number("-n,--max-tokens", chat.max_tokens,
                    "The most tokens in an answer (default: as many as fit)");
  chat_flags.sampling(chat.options);
  chat_flags.stops(chat.options);
  chat_flags.app.add_flag("--special", chat.options.parse_special_tokens,
                          "Recognise control tokens in messages");
  chat_flags.adapter();
  chat_flags.loading();
  chat_flags.runs(chat);

  ServeCommand serve;
  Flags serve_flags(app, "serve", "Serve a model over OpenAI's HTTP API", common);
  add_serve_flags(serve_flags, serve, common.load);
  serve_flags.runs(serve);

  TokenizeCommand tokenize;
  Flags tokenize_flags(app, "tokenize", "Print the token ids of a text", common);
  tokenize_flags.app.add_option("FILE", tokenize.file, "UTF-8 text (default: standard input)");
  tokenize_flags.app.add_flag("--special", tokenize.parse_special_tokens,
                              "Recognise control tokens in the text");
  tokenize_flags.runs(tokenize);

  PerplexityCommand perplexity;
  Flags perplexity_flags(app, "perplexity", "Measure how well a model predicts a text", common);
  perplexity_flags.app.add_option("FILE", perplexity.file, "UTF-8 text, or - for standard input")->required();
  perplexity_flags.number("--chunks", perplexity.chunks, "Stop after this many chunks");
  perplexity_flags.app.add_flag("--kl", perplexity.compare_with_own_weights,
                                "Also compare with the model as it is without --weights and --adapter");
  perplexity_flags.app.add_option("--reference", perplexity.reference, "Also compare with this model")
      ->type_name("MODEL");
  perplexity_flags.adapter();
  perplexity_flags.loading("The tokens in a chunk (default 512)");
  perplexity_flags.runs(perplexity);

  ConvertCommand convert;
  Flags convert_flags(app, "convert", "Write a model as a GGUF file or a hub-style folder", common);
  convert_flags.app.add_option("-o,--output", convert.out, "A .gguf file, or a new or empty folder")
      ->required()
      ->type_name("OUT");
  convert_flags.app.add_flag("--force", convert.force, "Replace an existing GGUF file");
  convert_flags.adapter();
  convert_flags.weights();
  convert_flags.threads();
  convert_flags.runs(convert);

  TrainCommand train;
  Flags train_flags(app, "train", "Train or fine-tune a model on text or chats", common);
  add_train_flags(train_flags, train);
  train_flags.runs(train);

  InspectCommand inspect;
  Flags inspect_flags(app, "inspect", "Check a model's files and describe it", common);
  inspect_flags.app.add_flag("--tensors", inspect.list_tensors, "List every stored tensor too");
  inspect_flags.runs(inspect);

  BenchCommand bench;
  Flags bench_flags(app, "bench", "Time prefill and decode against the machine's limits", common);
  bench_flags.app.add_flag("--random-weights", bench.random_weights,
                           "Needs only a config.json, which MODEL may name");
  bench_flags.number("--batch", bench.batch, "Sequences decoded together");
  bench_flags.number("--prefill-tokens", bench.prefill_tokens,
                     "The length of the timed prompt (default 512)");
  bench_flags.number("--depth", bench.decode_depth, "The length of the prompt before decoding (default 128)");
  bench_flags.number("-n,--decode-tokens", bench.decode_tokens,
                     "Tokens decoded for each sequence (default 128)");
  bench_flags.app
      .add_option("--also", bench.more_cases, "Also time decode at this batch and depth; repeatable")
      ->delimiter(',')
      ->type_name("BATCH,DEPTH");
  bench_flags.number("--repeats", bench.repeats, "Timed runs, of which the median is printed");
  bench_flags.app.add_flag("--profile", bench.profile, "Also say where the time goes, kernel by kernel");
  bench_flags.app.add_option("--instruction-set", bench.instruction_set,
                             "Hold the CPU's kernels to one, such as AVX2");
  bench_flags.app.add_flag("--no-limits", bench.skip_limits,
                           "Do not measure the machine, which takes time and memory");
  bench_flags.app.add_option("--text", bench.text_file, "Time the tokenizer on this file, and not the model")
      ->type_name("FILE");
  bench_flags.sampling(bench.sampling);
  bench_flags.loading();
  bench_flags.runs(bench);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // --help or --version
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    std::string_view problem = error.what();
    if (problem.starts_with("treadle: ")) problem.remove_prefix(problem.find(' ') + 1);
    fail<OptionError>("{}; see `treadle {}--help`", problem,
                      chosen.empty() ? "" : chosen[0]->get_name() + " ");
  }
  if (app.get_subcommands().empty()) fail<OptionError>("a command is required; see `treadle --help`");
  return 0;
}

}  // namespace
}  // namespace treadle::cli

int main(int argc, char** argv) {
  using namespace treadle::cli;
  try {
    return parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    print_error(error.what());
    return dynamic_cast<const treadle::OptionError*>(&error) != nullptr ? kWrongUsage : kFailure;
  }
}
