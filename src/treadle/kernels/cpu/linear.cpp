// Activations times a packed weight. A block of sums stays in cache from the bias to the last column, and
// goes through the activation and the residual on its way out.
#include <treadle/kernels/cpu/targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/kernels/cpu/linear.cpp"
#include <hwy/foreach_target.h>

#include <treadle/core/parallel.hpp>
#include <treadle/kernels/cpu/block_product.hpp>
#include <treadle/kernels/cpu/functions-inl.hpp>
#include <treadle/kernels/cpu/kernels.hpp>
#include <treadle/kernels/cpu/panels-inl.hpp>
#include <treadle/kernels/cpu/profile.hpp>
#include <treadle/kernels/cpu/tiles.hpp>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

// A block of inputs and a block of f32 weights together fill two thirds of a 512 kB L2 cache.
constexpr int64_t kBlockRows = 96;
constexpr int64_t kEvenRows = 12;  // whole tiles of every kernel
constexpr int64_t kBlockPanels = kStreams;
constexpr int64_t kBlockColumns = 4 * SingleColumns<float>::kChainColumns;
constexpr int64_t kBlockOutputs = kBlockPanels * kPanelRows;

constexpr int64_t kSerialProducts = 1 << 16;  // too few to be worth a second thread

/// What all the blocks of one call share.
struct alignas(64) Call : kernels::LinearArgs {
  blocks::PanelLayout layout;  // if the weight is quantised
  const float* inputs;         // after the norm
};

/// Some rows of the inputs, times up to four panels of the weight.
struct Block {
  /// The row of the weight that a column of the sums belongs to.
  int64_t output_of(int64_t i) const {
    return first_output + i / kPanelRows * panel_step * kPanelRows + i % kPanelRows;
  }

  int64_t first_row;
  int64_t rows;
  int64_t first_output;
  int64_t outputs;
  int64_t panel_step;  // 1 for neighbours
  HWY_ALIGN float sums[kBlockRows][kBlockOutputs];
};

void start_from_bias(const Call& args, Block& block) {
  Vector biases[kBlockOutputs / kLanes];
  for (int64_t i = 0; i < kBlockOutputs; i += kLanes) {
    const bool has_bias = args.bias != nullptr && i < block.outputs;
    biases[i / kLanes] = has_bias ? load(args.bias + block.output_of(i), block.outputs - i) : splat(0);
  }
  for (int64_t r = 0, rows = block.rows; r < rows; ++r) {
    for (int64_t i = 0; i < kBlockOutputs; i += kLanes) store(biases[i / kLanes], &block.sums[r][i]);
  }
}

template <class Format>
void add_products(const kernels::LinearArgs& args, const void* inputs, int64_t columns, Block& block) {
  const int64_t panel_stride = kPanelRows * round_up(columns, Format::kLaneColumns);
  const auto* panels = static_cast<const typename Format::Element*>(args.weight.values.data) +
                       block.first_output / kPanelRows * panel_stride;
  // One tile of rows reads each weight once, and is better off streaming whole panels.
  const int64_t step = block.rows <= kTileRows ? columns : kBlockColumns;
  for (int64_t column = 0; column < columns; column += step) {
    multiply_panels<Format>({.inputs = static_cast<const float*>(inputs) + block.first_row * columns + column,
                             .input_stride = columns,
                             .panels = panels + column * kPanelRows,
                             .panel_stride = block.panel_step * panel_stride,
                             .columns = std::min(step, columns - column),
                             .sums = block.sums[0],
                             .sum_stride = kBlockOutputs},
                            block.rows, ceil_div(block.outputs, kPanelRows));
  }
}

void add_bf16_products(const Call& args, Block& block) {
  if constexpr (kMayMultiplyBf16) {
    if (takes_bf16_inputs(args.weight))
      return add_products<NativePairs<>>(args, args.workspace, args.weight.columns / 2, block);
  }
  add_products<PairedColumns>(args, args.inputs, args.weight.columns, block);
}

void add_block_products(const Call& args, Block& block) {
  constexpr int64_t kBlockSteps = 64;  // whose inputs and weights take about as much cache as the floats do
  const blocks::PanelLayout& layout = args.layout;
  const int64_t columns = args.weight.columns;
  const int64_t row_steps = columns / blocks::kStepColumns;
  const int64_t steps = block.rows <= kFewRows ? row_steps : kBlockSteps;
  for (int64_t step = 0; step < row_steps; step += steps) {
    multiply_blocks({.layout = layout,
                     .inputs = args.workspace,
                     .first_input = block.first_row * row_steps + step,
                     .input_stride = row_steps,
                     .panels = static_cast<const uint8_t*>(args.weight.values.data) +
                               layout.block_at(block.first_output, step * blocks::kStepColumns, columns),
                     .panel_stride = block.panel_step * layout.bytes_for(columns),
                     .steps = std::min(steps, row_steps - step),
                     .sums = block.sums[0],
                     .sum_stride = kBlockOutputs},
                    block.rows, ceil_div(block.outputs, kPanelRows));
  }
}

/// Calls `body(sums, place, width)` for each run of the block's results that lie together in the output.
HWY_INLINE void for_each_run(const kernels::LinearArgs& args, const Block& block, const auto& body) {
  const int halvings = args.gated ? 1 : 0;
  const int64_t length = block.panel_step == 1 ? block.outputs : kPanelRows;
  for (int64_t r = 0; r < block.rows; ++r) {
    for (int64_t i = 0; i < block.outputs; i += length) {
      body(&block.sums[r][i], ((block.first_row + r) * args.weight.rows + block.output_of(i)) >> halvings,
           length >> halvings);
    }
  }
}

template <class Formula>
void write_outputs(const kernels::LinearArgs& args, const Block& block) {
  const bool gated = args.gated;
  const float* residual = args.residual;
  auto* out = static_cast<float*>(args.out.data);
  for_each_run(args, block, [=](const float* sums, int64_t place, int64_t width) HWY_ATTR {
    for (int64_t i = 0; i < width; i += kLanes) {
      Vector sum;
      Vector value = splat(1);
      if (gated) {
        hn::LoadInterleaved2(kFloats, sums + 2 * i, sum, value);
      } else {
        sum = load(sums + i);
      }
      Floats result = Formula::value(sum) * value;
      if (residual != nullptr) result = result + load(residual + place + i, width - i);
      store(result.vector, out + place + i, width - i);
    }
  });
}

void compute_block(const Call& args, Block& block) {
  for_each_run(args, block, [&](const float* /*sums*/, int64_t place, int64_t width) {
    fetch_ahead(static_cast<float*>(args.out.data) + place, width * int64_t{sizeof(float)});
    if (args.residual != nullptr) fetch_ahead(args.residual + place, width * int64_t{sizeof(float)});
  });
  start_from_bias(args, block);
  switch (args.weight.values.dtype) {
    case DType::u8: add_block_products(args, block); break;
    case DType::bf16: add_bf16_products(args, block); break;
    case DType::f16:
      add_products<SingleColumns<Float16>>(args, args.inputs, args.weight.columns, block);
      break;
    default: add_products<SingleColumns<float>>(args, args.inputs, args.weight.columns, block);
  }
  visit_activation<Floats>(args.activation,
                           [&]<class Formula>(Formula) HWY_ATTR { write_outputs<Formula>(args, block); });
}

int64_t bytes_of(const kernels::Matrix& weight) {
  if (!weight.is_quantized()) return weight.rows * weight.columns * size_of(weight.values.dtype);
  return weight.rows * info_of(weight.block_format).bytes_for(weight.columns);
}

/// With few rows the work is reading weights, which goes best in long runs. A thread gets several, to even
/// out delays, only if they can be that long.
int64_t stretch_count(const kernels::LinearArgs& args, int64_t units) {
  if (args.rows * args.weight.rows * args.weight.columns <= kSerialProducts) return 1;
  if (args.rows > kFewRows) return units;
  const int64_t threads = thread_count();
  const int64_t share = bytes_of(args.weight) / threads;
  const int64_t least = std::clamp<int64_t>(share * ceil_div(args.rows, 4) >> 18, 1, 4);
  return std::min(units, threads * std::max(least, share >> 20));
}

/// The rows of the weight from `begin` to `end`. For few rows of inputs, that stretch is cut in four,
/// and a block takes a panel from each.
void compute_outputs(const Call& args, int64_t begin, int64_t end, Block& block) {
  if (args.rows <= kFewRows) {
    block.panel_step = (end - begin) / kBlockOutputs;
    block.outputs = kBlockOutputs;
    for (int64_t i = 0; i < block.panel_step; ++i) {
      block.first_output = begin + i * kPanelRows;
      compute_block(args, block);
    }
    begin += block.panel_step * kBlockOutputs;
  }
  block.panel_step = 1;
  for (block.first_output = begin; block.first_output < end; block.first_output += kBlockOutputs) {
    block.outputs = std::min(kBlockOutputs, end - block.first_output);
    compute_block(args, block);
  }
}

/// Normalises some rows into those from `normed_row` on, and rounds them into the workspace if there is one.
void prepare_rows(const Call& args, int64_t first, int64_t rows, int64_t normed_row) {
  const int64_t columns = args.weight.columns;
  float* inputs = static_cast<float*>(args.x.data) + first * columns;
  if (args.norm.weight != nullptr) {
    float* normed = static_cast<float*>(args.normed.data) + normed_row * columns;
    run(kernels::NormArgs{{inputs}, {normed}, rows, columns, args.norm});
    inputs = normed;
  }
  if (args.weight.is_quantized()) {
    const int64_t steps = columns / blocks::kStepColumns;
    round_inputs(inputs, rows * steps, args.layout, args.workspace, first * steps);
  } else if (takes_bf16_inputs(args.weight)) {
    convert(inputs, static_cast<BFloat16*>(args.workspace) + first * columns, rows * columns);
  }
}

void prepare_inputs(const Call& args) {
  const Timed timed({"norm and rounding"});
  const int64_t run_rows = ceil_div(4096, args.weight.columns);  // which stay in L1 between the two
  parallel_for(args.rows, ceil_div(run_rows, 4), [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; row += run_rows)
      prepare_rows(args, row, std::min(run_rows, end - row), args.workspace != nullptr ? begin : row);
  });
}

void linear(const kernels::LinearArgs& args) {
  const kernels::Matrix& weight = args.weight;
  const bool has_norm = args.norm.weight != nullptr;
  const Call call = {
      args, weight.is_quantized() ? blocks::PanelLayout::of(weight.block_format) : blocks::PanelLayout{},
      static_cast<const float*>(has_norm ? args.normed.data : args.x.data)};
  if (has_norm || args.workspace != nullptr) prepare_inputs(call);
  const Timed timed({"linear", weight.rows, weight.columns, 2 * args.rows * weight.rows * weight.columns,
                     bytes_of(weight)});
  const int64_t row_blocks = ceil_div(args.rows, kBlockRows);
  const int64_t block_rows = round_up(ceil_div(args.rows, row_blocks), kEvenRows);
  const int64_t unit = args.rows > kFewRows ? kBlockOutputs : 2 * kPanelRows;
  const int64_t units = ceil_div(weight.rows, unit);
  const int64_t stretches = stretch_count(args, units);
  // Neighbouring tasks share dense weights, which then come from memory once. Quantised ones are small enough
  // to fetch again, so there they share their inputs, which stay with one core from layer to layer.
  const bool shares_inputs = weight.is_quantized();
  parallel_tasks(row_blocks * stretches, [=, &call](int64_t task) HWY_ATTR {
    Block block;
    block.first_row = (shares_inputs ? task / stretches : task % row_blocks) * block_rows;
    block.rows = std::min(block_rows, call.rows - block.first_row);
    const int64_t stretch = shares_inputs ? task % stretches : task / row_blocks;
    const auto start_of = [&](int64_t i) { return std::min(i * units / stretches * unit, call.weight.rows); };
    compute_outputs(call, start_of(stretch), start_of(stretch + 1), block);
  });
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(linear);
void run(const kernels::LinearArgs& args) { HWY_DYNAMIC_DISPATCH(linear)(args); }

bool takes_bf16_inputs(const kernels::Matrix& weight) {
  return weight.values.dtype == DType::bf16 && weight.columns % 2 == 0 && multiplies_bf16();
}

int64_t workspace_bytes(const kernels::LinearArgs& args) {
  const int64_t inputs = args.rows * args.weight.columns;
  if (args.weight.is_quantized()) return inputs / blocks::kStepColumns * int64_t{sizeof(SignlessStep)};
  return takes_bf16_inputs(args.weight) ? inputs * int64_t{sizeof(BFloat16)} : 0;
}

}  // namespace treadle::cpu
#endif
