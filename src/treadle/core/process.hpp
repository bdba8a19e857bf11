// What a long job needs of the operating system. Like platform.hpp, it is implemented in platform.cpp.
#pragma once

#include <filesystem>
#include <memory>

namespace treadle::platform {

/// While one exists, Ctrl-C and SIGTERM are noted instead of ending the process; a second Ctrl-C does end it.
/// One at a time.
class StopSignals {
 public:
  StopSignals();
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  static bool arrived();

  /// Once the object is gone, hands the signal that it noted, if any, to the handler from before.
  static void pass_on();
};

/// Keeps other processes from locking the folder for as long as the result lives. Null if one already has.
std::shared_ptr<const void> try_lock_folder(const std::filesystem::path& folder);

}  // namespace treadle::platform
