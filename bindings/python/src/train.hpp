// treadle.train. It runs without the GIL, and holds Ctrl-C and SIGTERM back until it has saved a checkpoint.
#pragma once

#include "binder.hpp"

namespace treadle::python {

void bind_train(nb::module_& module);

}  // namespace treadle::python
