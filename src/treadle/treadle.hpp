// Everything that a program needs to use Treadle.
#pragma once

#include <treadle/autograd/autocast.hpp>
#include <treadle/autograd/inspect.hpp>
#include <treadle/core/error.hpp>
#include <treadle/core/parallel.hpp>
#include <treadle/data/data.hpp>
#include <treadle/engine/llm.hpp>
#include <treadle/formats/safetensors.hpp>
#include <treadle/nn/nn.hpp>
#include <treadle/ops/debug.hpp>
#include <treadle/ops/grids.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/ops/reshape_in_place.hpp>
#include <treadle/optim/optim.hpp>
#include <treadle/server/server.hpp>
#include <treadle/tensor/tensor.hpp>
#include <treadle/train/train.hpp>
