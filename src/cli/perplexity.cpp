#include <nlohmann/json.hpp>

#include <cli/commands.hpp>
#include <cli/output.hpp>
#include <treadle/core/check.hpp>
#include <treadle/core/platform.hpp>
#include <treadle/engine/perplexity.hpp>

namespace treadle::cli {
namespace {

void show_progress(const Perplexity& so_far, int64_t all_chunks) {
  if (!platform::stderr_is_terminal()) return;
  fmt::print(stderr, "\rchunk {} of {}: {:<10.4f}{}", so_far.chunks, all_chunks, so_far.perplexity.value,
             so_far.chunks == all_chunks ? "\n" : "");
}

}  // namespace

void run(const Common& common, const PerplexityCommand& command) {
  PerplexityOptions options = {common.load, command.chunks, command.reference, show_progress};
  if (command.compare_with_own_weights && !options.reference) {
    if (!common.load.weights && !common.load.adapter) {
      fail<OptionError>(
          "--kl has nothing to compare: add --weights, or name the unquantised model with --reference");
    }
    options.reference = common.model;
  }
  const Perplexity result = measure_perplexity(common.model, read_input(command.file), options);

  nlohmann::ordered_json facts;
  std::string text;
  const auto add = [&](const std::string& name, const Perplexity::Estimate& estimate, int digits) {
    facts[name] = estimate.value;
    facts[name + "_error"] = estimate.error;
    text += fmt::format("{:<22}{:.{}f} ± {:.{}f}\n", name, estimate.value, digits, estimate.error, digits);
  };
  add("perplexity", result.perplexity, 4);
  if (result.comparison) {
    add("reference_perplexity", result.comparison->reference_perplexity, 4);
    add("kl_divergence", result.comparison->kl_divergence, 6);
    add("top1_agreement", result.comparison->top1_agreement, 4);
  }
  facts.update(
      {{"scored_tokens", result.scored_tokens}, {"chunks", result.chunks}, {"context", result.context}});
  text += fmt::format("{:<22}{}, in {} chunks of {}\n", "scored_tokens", result.scored_tokens, result.chunks,
                      result.context);
  common.json ? print_json(facts) : print_result(text);
}

}  // namespace treadle::cli
