// Libraries that are loaded only when they are needed. Like platform.hpp, it is implemented in platform.cpp.
#pragma once

#include <string>

namespace treadle::platform {

/// The address of a function in a shared library, which then stays loaded. Null if either cannot be found.
void* find_function(const std::string& library, const char* name);

}  // namespace treadle::platform
