#include <nlohmann/json.hpp>

#include <cli/commands.hpp>
#include <cli/output.hpp>
#include <treadle/core/check.hpp>
#include <treadle/core/parallel.hpp>
#include <treadle/core/platform.hpp>
#include <treadle/core/units.hpp>
#include <treadle/formats/gguf/names.hpp>
#include <treadle/models/checkpoint.hpp>
#include <treadle/models/convert.hpp>

namespace treadle::cli {
namespace {

namespace fs = std::filesystem;

int64_t bytes_under(const fs::path& path) {
  if (!fs::is_directory(path)) return static_cast<int64_t>(fs::file_size(path));
  int64_t bytes = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) bytes += bytes_under(entry.path());
  return bytes;
}

}  // namespace

void run(const Common& common, const ConvertCommand& command) {
  if (command.out.empty()) fail<OptionError>("--output needs the name of a .gguf file or a folder");
  if (command.out.ends_with(".safetensors"))
    fail<OptionError>("safetensors are written as a folder, with their config; give a folder's name");
  if (common.load.threads) set_thread_count(*common.load.threads);
  const fs::path source = locate_supported_model(common.model, common.load.on_download);
  const fs::path out = fs::absolute(command.out);
  const platform::InterruptCatcher catcher;  // so that a half-written file is removed
  const auto stop_if_asked = [] {
    TREADLE_CHECK(!platform::InterruptCatcher::take(), "interrupted; nothing was written");
  };
  const auto convert = gguf::has_extension(command.out) ? convert_to_gguf : convert_to_folder;
  convert(source, out, {common.load.weights, command.force, stop_if_asked, common.load.adapter});
  if (common.json) return print_json({{"path", command.out}, {"bytes", bytes_under(out)}});
  print_result(fmt::format("wrote {} ({})\n", command.out, format_bytes(bytes_under(out))));
}

}  // namespace treadle::cli
