// Kernels that fill an array from a formula of the index, or from the rows of another, quantised or not.
#pragma once

#include <treadle/kernels/cuda/bad_index.cuh>
#include <treadle/kernels/cuda/block_fragments.cuh>
#include <treadle/kernels/cuda/float8.cuh>
#include <treadle/kernels/cuda/launch.cuh>

namespace treadle::cuda {

namespace tables {

static __global__ void rotary_kernel(kernels::RotaryArgs args) {
  begin_kernel();
  for (int64_t item = first_item(); item < args.rows * args.frequency_count; item += item_stride()) {
    const int64_t row = item / args.frequency_count;
    const int64_t i = item % args.frequency_count;
    const float angle = static_cast<float>(args.positions[row]) * args.frequencies[i];
    // Reducing the angle in double is exact enough, and avoids sincosf's slow path through local memory.
    const double turns = angle * 0.15915494309189535;
    float* cosines = args.table + row * 2 * args.frequency_count;
    sincospif(static_cast<float>(2 * (turns - rint(turns))), &cosines[args.frequency_count + i], &cosines[i]);
  }
}

static __global__ void gather_kernel(kernels::GatherArgs args, BadIndex* report, const char* op) {
  begin_kernel();
  const int64_t columns = args.table.columns;
  for (int64_t item = first_item(); item < args.count * columns; item += item_stride()) {
    const int64_t row = args.rows != nullptr ? args.rows[item / columns] : item / columns;
    float value = args.addend != nullptr ? args.addend[item] : -0.0F;
    if (row >= 0 && row < args.table.rows) {
      const int64_t index = row * columns + item % columns;
      value += args.table.is_quantized()
                   ? args.table.row_scales[row] *
                         static_cast<float>(static_cast<const Float8*>(args.table.values.data)[index])
                   : load_float(args.table.values, index);
    } else {
      *report = {row, args.table.rows, op};
    }
    store_float(args.out, item, value);
  }
}

/// A thread takes one step of a row. Its neighbours take the next rows, which a panel keeps side by side.
template <class F>
__global__ void unpack_kernel(kernels::GatherArgs args, BadIndex* report, const char* op) {
  constexpr int kColumns = blocks::kStepColumns;
  const int64_t columns = args.table.columns;
  const int64_t index = int64_t{blockIdx.x} * blocks::kPanelRows + threadIdx.x % blocks::kPanelRows;
  const int64_t first = (int64_t{blockIdx.y} * blockDim.x + threadIdx.x) / blocks::kPanelRows * kColumns;
  begin_kernel();
  if (index >= args.count || first >= columns) return;
  const int64_t row = args.rows != nullptr ? args.rows[index] : index;
  float weights[kColumns] = {};
  if (row >= 0 && row < args.table.rows) {
    unpack_step<F>(static_cast<const uint8_t*>(args.table.values.data) +
                       blocks::PanelLayout::of<F>().block_at(row, first, columns),
                   static_cast<int>(row % blocks::kPanelRows),
                   static_cast<int>(first % F::kWeights / kColumns), weights);
  } else {
    *report = {row, args.table.rows, op};
  }
  const int64_t start = index * columns + first;
#pragma unroll
  for (int i = 0; i < kColumns; ++i) weights[i] += args.addend != nullptr ? args.addend[start + i] : -0.0F;
#pragma unroll
  for (int i = 0; i < kColumns; i += 8) {
    const float* w = weights + i;
    if (args.out.dtype == DType::bf16) {
      *reinterpret_cast<uint4*>(static_cast<BFloat16*>(args.out.data) + start + i) = pack_eight(w);
    } else {
      for (int j = 0; j < 8; ++j) store_float(args.out, start + i + j, w[j]);
    }
  }
}

template <class F>
__global__ void pack_kernel(kernels::PackArgs args) {
  begin_kernel();
  const int64_t columns = args.packed.columns;
  for (int64_t item = first_item(); item < args.source_rows * (columns / F::kWeights);
       item += item_stride()) {
    const int64_t source_row = item % args.source_rows;
    const int64_t block = item / args.source_rows;
    const int64_t row = args.first_row + source_row * args.row_step;
    pack_for_fragments<F>(
        static_cast<const uint8_t*>(args.source) + source_row * args.source_strides[0] + block * F::kBytes,
        static_cast<uint8_t*>(args.packed.values.data) +
            blocks::PanelLayout::of<F>().block_at(row, block * F::kWeights, columns),
        static_cast<int>(row % blocks::kPanelRows));
  }
}

}  // namespace tables

inline void fill_rotary_table(const kernels::RotaryArgs& args, const Queue& queue) {
  launch(queue, tables::rotary_kernel, spread_over(args.rows * args.frequency_count, queue), args);
}

/// For a quantised matrix.
inline void pack_rows(const kernels::PackArgs& args, const Queue& queue) {
  blocks::visit_format(args.packed.block_format, [&]<class F>(F) {
    launch(queue, tables::pack_kernel<F>,
           spread_over(args.source_rows * (args.packed.columns / F::kWeights), queue), args);
  });
}

inline void gather_rows(const kernels::GatherArgs& args, BadIndex* report, const Queue& queue) {
  if (args.table.has_blocks()) {
    const dim3 grid(ceil_div(args.count, blocks::kPanelRows),
                    ceil_div(args.table.columns, 16 * blocks::kStepColumns));
    return blocks::visit_format(args.table.block_format, [&]<class F>(F) {
      launch(queue, tables::unpack_kernel<F>, {grid, 256}, args, report, "gather_rows");
    });
  }
  launch(queue, tables::gather_kernel, spread_over(args.count * args.table.columns, queue), args, report,
         "gather_rows");
}

}  // namespace treadle::cuda
