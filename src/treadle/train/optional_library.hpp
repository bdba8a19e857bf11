// A library that neither the build nor an ordinary run needs.
#pragma once

#include <treadle/core/check.hpp>
#include <treadle/core/shared_library.hpp>

namespace treadle::training {

struct OptionalLibrary {
  const char* file;
  const char* product;

  /// The address of a function or a variable.
  template <class Pointer>
  Pointer find(const char* symbol) const {
    void* address = platform::find_function(file, symbol);
    TREADLE_CHECK(address != nullptr,
                  "cannot load {} from {}; install {}, and add its folder to LD_LIBRARY_PATH", symbol, file,
                  product);
    return reinterpret_cast<Pointer>(address);
  }

  /// Calls a C function that takes exactly these types, and returns its status.
  template <class... Arguments>
  int call(const char* function, Arguments... arguments) const {
    return find<int (*)(Arguments...)>(function)(arguments...);
  }
};

}  // namespace treadle::training
