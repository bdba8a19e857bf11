#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <set>

#include <cli/ceilings.hpp>
#include <cli/commands.hpp>
#include <cli/critical_path.hpp>
#include <cli/output.hpp>
#include <cli/phase.hpp>
#include <cli/stopwatch.hpp>
#include <treadle/core/check.hpp>
#include <treadle/core/units.hpp>
#include <treadle/engine/engine.hpp>
#include <treadle/formats/gguf/names.hpp>
#include <treadle/kernels/cpu/kernels.hpp>
#include <treadle/models/loader.hpp>
#include <treadle/text/tokenizer.hpp>

namespace treadle::cli {
namespace {

struct Workload {
  int64_t prefill_tokens;
  std::vector<DecodeCase> decodes;  // that of --batch and --depth, then those of --also
};

void expect_between(const char* flag, int64_t value, int64_t most) {
  if (value < 1 || value > most) fail<OptionError>("{} must be between 1 and {}, not {}", flag, most, value);
}

/// The defaults shrink to fit a short context.
Workload choose_workload(const BenchCommand& command, const Engine& engine) {
  const int64_t max_length = engine.max_length();
  if (max_length < 4) fail<OptionError>("a context of {} tokens is too short to time", max_length);
  const int64_t third = std::min<int64_t>(128, (max_length - 1) / 3);
  const int64_t tokens = command.decode_tokens.value_or(third);
  Workload workload = {command.prefill_tokens.value_or(std::min<int64_t>(512, max_length - 1)),
                       {{command.batch, command.decode_depth.value_or(third), tokens}}};
  for (const auto& [batch, depth] : command.more_cases) workload.decodes.push_back({batch, depth, tokens});
  expect_between("--prefill-tokens", workload.prefill_tokens, max_length - 1);
  for (const DecodeCase& decode : workload.decodes) {
    expect_between("--depth", decode.depth, max_length - 2);
    expect_between("--decode-tokens", tokens, max_length - 1 - decode.depth);
    const int64_t pages = decode.batch * ceil_div(decode.depth + 1 + tokens, kPageTokens);
    if (pages > engine.cache_pages()) {
      fail<OptionError>("a batch of {} needs {} of KV cache; raise --kv-memory, or lower --batch or --depth",
                        decode.batch, format_bytes(pages * engine.cache_layout().page_bytes()));
    }
  }
  return workload;
}

ModelSpec spec_alone(const Common& common) {
  if (std::filesystem::is_regular_file(common.model) && !gguf::is_gguf(common.model)) {
    return describe_model(Config::read(common.model));
  }
  const std::filesystem::path path = locate_model(common.model, ModelFiles::config, common.load.on_download);
  return gguf::is_gguf(path) ? Checkpoint::open(path)->spec()
                             : describe_model(Config::read(path / "config.json"));
}

Decoder load_model(const Common& common, bool random_weights, Device device) {
  if (!random_weights) {
    const auto checkpoint = Checkpoint::open(locate_supported_model(common.model, common.load.on_download));
    return load_decoder(*checkpoint, common.load.weights, device);
  }
  const ModelSpec spec = spec_alone(common);
  return random_decoder(spec, common.load.weights.value_or(plain_weights(spec.dtype)), device);
}

/// The name that was asked for, or else the formats, as in "q4_k+q6_k".
std::string name_weights(const Common& common, const Decoder& model) {
  if (common.load.weights) return fmt::to_string(*common.load.weights);
  std::set<WeightFormat> formats;
  for (const PackedMatrix* matrix : matrices_of(model)) {
    formats.insert(matrix->format());
    for (const PackedMatrix& part : matrix->parts()) formats.insert(part.format());
  }
  return fmt::to_string(fmt::join(formats, "+"));
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Cold is a tokenizer's first text, and warm the same text again.
void time_tokenizer(const Common& common, const BenchCommand& command) {
  const std::string text = read_input(command.text_file.value_or("-"));
  const auto path = locate_model(common.model, ModelFiles::tokenizer, common.load.on_download);
  std::vector<double> cold, warm;
  size_t tokens = 0;
  for (int run = 0; run < command.repeats; ++run) {
    const Tokenizer tokenizer = Tokenizer::load(path);
    for (std::vector<double>* rates : {&cold, &warm}) {
      const auto start = Clock::now();
      tokens = tokenizer.encode(text, {.add_special_tokens = false}).size();
      rates->push_back(static_cast<double>(text.size()) / seconds_between(start));
    }
  }
  if (common.json)
    return print_json({{"tokens", tokens},
                       {"cold_bytes_per_second", median(cold)},
                       {"warm_bytes_per_second", median(warm)}});
  print_result(fmt::format("{} tokens; {:.1f} MB/s cold, {:.1f} MB/s warm\n", tokens, median(cold) / 1e6,
                           median(warm) / 1e6));
}

/// Prefill, or one case of decode.
struct Trial {
  std::string name;
  std::string description;
  int64_t steps;
  int64_t step_tokens;
  StepCost cost;
  std::function<double(Stopwatch&, const Stopwatch::Timer&)> measure;
  int warm_ups = 1;
  double rate = 0;

  void warm_up(Stopwatch& stopwatch) const {
    for (int i = 0; i < warm_ups; ++i) measure(stopwatch, seconds_of);
  }

  double limit(const Ceilings& ceilings) const {
    return static_cast<double>(step_tokens) / cost.total().seconds(ceilings);
  }
};

std::vector<Trial> trials_of(const Workload& workload, const Engine& engine) {
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const int64_t prompt = workload.prefill_tokens;
  std::vector<Trial> trials = {
      {"prefill", fmt::format("{} tokens", prompt), 1, prompt, StepCost(engine, 1, 0, real(prompt)),
       [=](Stopwatch& watch, const auto& time) { return watch.prefill_rate(prompt, time); }}};
  if (engine.model().device() == Device::cuda) trials[0].warm_ups = 3;  // it settles its memory, then records
  for (const DecodeCase& decode : workload.decodes) {
    trials.push_back({"decode",
                      fmt::format("batch {}, {} tokens after {}", decode.batch, decode.tokens, decode.depth),
                      decode.tokens, decode.batch,
                      StepCost(engine, real(decode.batch), real(decode.depth) + real(decode.tokens) / 2, 1),
                      [=](Stopwatch& watch, const auto& time) { return watch.decode_rate(decode, time); }});
  }
  return trials;
}

/// Tracing slows the GPU's launches, so it has runs of its own, on an engine whose graphs it sees recorded.
std::string profile_gpu(const Decoder& model, const EngineOptions& options, const Sampling& sampling,
                        const std::vector<Trial>& trials, const std::optional<Ceilings>& ceilings) {
  const cuda::Timeline timeline;
  Engine engine(model, options);
  Stopwatch stopwatch(engine, sampling);
  std::string tables;
  for (const Trial& trial : trials) {
    trial.warm_up(stopwatch);
    CriticalPath path;
    trial.measure(stopwatch,
                  [&](const auto& work) { return seconds_of([&] { path.add(cuda::Timeline::of(work)); }); });
    tables += path.table(trial.name, static_cast<double>(trial.steps), trial.cost, ceilings);
  }
  return tables;
}

void print_trials_as_json(const Engine& engine, const std::string& weights, const Workload& workload,
                          const std::vector<Trial>& trials, const std::optional<Ceilings>& ceilings) {
  nlohmann::ordered_json result = {{"prefill_tps", trials[0].rate},
                                   {"decode_tps", trials[1].rate},
                                   {"device", format_as(engine.model().device())},
                                   {"weights", weights},
                                   {"kv", format_as(engine.cache_layout().dtype)},
                                   {"batch", workload.decodes[0].batch}};
  if (ceilings) {
    result.update({{"prefill_limit_tps", trials[0].limit(*ceilings)},
                   {"decode_limit_tps", trials[1].limit(*ceilings)},
                   {"read_bytes_per_second", ceilings->read_bytes},
                   {"operations_per_second", ceilings->operations},
                   {"hardware", ceilings->hardware}});
  }
  for (size_t i = 1; i < workload.decodes.size(); ++i) {
    const DecodeCase& decode = workload.decodes[i];
    const Trial& trial = trials[i + 1];
    result["also"].push_back({{"batch", decode.batch}, {"depth", decode.depth}, {"decode_tps", trial.rate}});
    if (ceilings) result["also"].back()["decode_limit_tps"] = trial.limit(*ceilings);
  }
  print_json(result);
}

void print_trials(const Engine& engine, const std::string& weights, const std::vector<Trial>& trials,
                  const std::optional<Ceilings>& ceilings) {
  const ModelSpec& spec = engine.model().spec;
  print_result(fmt::format("model     {}, {:.1f}M parameters, {} weights, {} KV cache\n", spec.family,
                           static_cast<double>(spec.parameter_count()) / 1e6, weights,
                           engine.cache_layout().dtype));
  if (ceilings) {
    print_result(fmt::format("ceilings  {:.1f} GB/s read, {:.0f} Gop/s ({})\n", ceilings->read_bytes / 1e9,
                             ceilings->operations / 1e9, ceilings->hardware));
  }
  for (const Trial& trial : trials) {
    const double limit = ceilings ? trial.limit(*ceilings) : 0;
    const std::string share =
        ceilings ? fmt::format(", {:.0f}% of its limit of {:.0f}", 100 * trial.rate / limit, limit) : "";
    print_result(
        fmt::format("{:<9} {:.1f} tokens/s{} ({})\n", trial.name, trial.rate, share, trial.description));
  }
}

}  // namespace

void run(const Common& common, const BenchCommand& command) {
  command.sampling.validate();
  expect_between("--batch", command.batch, Engine::kMaxSequences);
  for (const auto& [batch, depth] : command.more_cases)
    expect_between("the batch of --also", batch, Engine::kMaxSequences);
  expect_between("--repeats", command.repeats, 1000);
  if (command.text_file) return time_tokenizer(common, command);
  const Device device = common.load.prepare_device();
  if (device != Device::cpu && command.instruction_set)
    fail<OptionError>("--instruction-set is for the CPU; add --device cpu");
  if (command.profile && common.json)
    fail<OptionError>("--profile prints tables, and cannot be used with --json");
  if (command.instruction_set) cpu::use_instruction_set(*command.instruction_set);
  Engine engine(load_model(common, command.random_weights, device), common.load.engine_options());
  const std::string weights = name_weights(common, engine.model());
  const Workload workload = choose_workload(command, engine);

  const PackedMatrix& typical = engine.model().blocks.front().down.weight;
  const bool multiplies_bytes = device == Device::cpu && is_quantized(typical.format());
  std::optional<Ceilings> ceilings;
  if (!command.skip_limits)
    ceilings = measure_ceilings(device, multiplies_bytes ? DType::i8 : typical.dtype());
  const Sampling sampling = command.sampling.sampling_over({.temperature = 0});
  Stopwatch stopwatch(engine, sampling);
  std::vector<Trial> trials = trials_of(workload, engine);
  std::string tables;
  for (Trial& trial : trials) {
    Phase phase = {command.profile && device == Device::cpu};
    trial.warm_up(stopwatch);
    std::vector<double> rates(command.repeats);
    for (double& rate : rates) rate = trial.measure(stopwatch, std::bind_front(&Phase::time, &phase));
    trial.rate = median(rates);
    if (phase.is_profiled) tables += phase.table(trial.name.c_str());
  }

  if (common.json) return print_trials_as_json(engine, weights, workload, trials, ceilings);
  print_trials(engine, weights, trials, ceilings);
  if (command.profile && device == Device::cuda)
    tables = profile_gpu(engine.model(), common.load.engine_options(), sampling, trials, ceilings);
  print_result(tables);
}

}  // namespace treadle::cli
