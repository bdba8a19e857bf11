// Reading users' files into rows, a few megabytes at a time.
#pragma once

#include <treadle/train/records.hpp>

namespace treadle::training {

struct PackOptions {
  int64_t context;
  bool truncate = false;
  std::function<void()> between_pieces = [] {};  // may throw to cancel
};

/// Writes the documents of `files`, which are plain text or JSON Lines, to `rows_file` for Rows to read.
/// Errors name the file and the line.
void pack_files(std::span<const std::filesystem::path> files, const Encoding& encoding,
                const PackOptions& options, const std::filesystem::path& rows_file);

}  // namespace treadle::training
