// The subcommands of the treadle program: what main.cpp parses, and the functions that carry it out.
#pragma once

#include <treadle/engine/options.hpp>
#include <treadle/server/options.hpp>
#include <treadle/train/train.hpp>

namespace treadle::cli {

struct Common {
  std::string model;
  LoadOptions load;
  bool json = false;
};

struct GenerateCommand {
  std::string prompt;
  GenerateOptions options;
};

struct ChatCommand {
  std::optional<std::string> system;
  std::string template_file;
  std::string variables;
  std::optional<int64_t> max_tokens;
  GenerateOptions options;
};

struct ServeCommand {
  ServerOptions options;
  std::optional<std::string> name;
  std::string template_file;
  bool logs = false;
};

struct TokenizeCommand {
  std::string file = "-";
  bool parse_special_tokens = false;
};

struct PerplexityCommand {
  std::string file;
  std::optional<int64_t> chunks;
  bool compare_with_own_weights = false;
  std::optional<std::string> reference;
};

struct ConvertCommand {
  std::string out;
  bool force = false;
};

struct TrainCommand {
  std::vector<std::string> data;
  std::vector<std::string> validation_data;
  std::string out;
  std::string template_file;
  TrainOptions options;
};

struct InspectCommand {
  bool list_tensors = false;
};

struct BenchCommand {
  bool random_weights = false;
  int64_t batch = 1;
  std::optional<int64_t> prefill_tokens;
  std::optional<int64_t> decode_depth;
  std::optional<int64_t> decode_tokens;
  std::vector<std::pair<int64_t, int64_t>> more_cases;  // of decode: a batch and a depth
  int repeats = 5;
  bool profile = false;
  bool skip_limits = false;
  std::optional<std::string> text_file;
  std::optional<std::string> instruction_set;
  GenerateOptions sampling;
};

/// With the chat template in `file`, unless that is empty.
LoadOptions with_template(LoadOptions options, const std::string& file);

void run(const Common& common, const GenerateCommand& command);
void run(const Common& common, const ChatCommand& command);
void run(const Common& common, const ServeCommand& command);
void run(const Common& common, const TokenizeCommand& command);
void run(const Common& common, const PerplexityCommand& command);
void run(const Common& common, const ConvertCommand& command);
void run(const Common& common, const TrainCommand& command);
void run(const Common& common, const InspectCommand& command);
void run(const Common& common, const BenchCommand& command);

}  // namespace treadle::cli
