// For prompts that must be the same on any day.
#pragma once

#include <ctime>

namespace treadle::jinja {

/// While one lives, strftime_now on its thread gives `time`.
class FixedTime {
 public:
  explicit FixedTime(const std::tm& time);
  ~FixedTime();
  FixedTime(const FixedTime&) = delete;
  FixedTime& operator=(const FixedTime&) = delete;

 private:
  std::tm time_;
  const std::tm* outer_;
};

}  // namespace treadle::jinja
