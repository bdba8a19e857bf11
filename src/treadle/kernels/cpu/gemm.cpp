// Products of ordinary matrices, on the model's own micro-kernel.
//
// A task is a block of the output. It packs a slice of b, which then stays in L2 while every row of a passes
// by, a tile at a time. Packing also widens 16-bit values, so no operand is ever copied whole.
#include <treadle/kernels/cpu/targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/kernels/cpu/gemm.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cstring>

#include <treadle/kernels/cpu/kernels.hpp>
#include <treadle/kernels/cpu/panels-inl.hpp>
#include <treadle/kernels/cpu/tiles.hpp>
#include <treadle/kernels/training.hpp>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

using kernels::GemmArgs;

// A slice fills half of L2: 512 kB where there is AVX2, and at least 1 MB where there is AVX-512.
constexpr int64_t kSliceDepth = 512;
constexpr int64_t kSliceFloats = kLanes == 16 ? 1 << 17 : 1 << 16;
constexpr int64_t kSliceWidth = 1024;  // of a shallow product, whose time goes on writing: best in long rows

/// A slice is in strips as wide as a tile, which therefore reads one stream.
constexpr int64_t kStripWidth = tile_panels(kTileRows) * kPanelRows;

struct Strips : SingleColumns<float, kStripWidth> {
  static constexpr int64_t kChainColumns = kSliceDepth;  // shorter chains would cost a few percent
};

/// How the output is cut into blocks, and what each worker needs for one.
struct Plan {
  Plan(const GemmArgs& args, kernels::Buffer addend) : addend(addend) {
    const int64_t depth = std::min(args.depth, kSliceDepth);
    const int64_t widest = std::min(kSliceFloats / depth / kStripWidth * kStripWidth, kSliceWidth);
    rows = round_up(ceil_div(args.rows, ceil_div(args.rows, 2048)), kTileRows);
    width = round_up(ceil_div(args.columns, ceil_div(args.columns, widest)), kStripWidth);
    constexpr int64_t kLeastProducts = 1 << 16;
    const int64_t threads = thread_count();
    const auto count = [&] { return args.batch * ceil_div(args.rows, rows) * ceil_div(args.columns, width); };
    // Fewer rows mean packing b more often, and fewer columns mean reading a more often, which costs less.
    while (threads > 1 && count() < 4 * threads && rows * width * args.depth > 2 * kLeastProducts) {
      if (width > 64 && 4 * width > rows) {
        width = round_up(width / 2, kStripWidth);
      } else if (rows > 16 * kTileRows || (rows > 2 * kTileRows && count() < threads)) {
        rows = round_up(rows / 2, kTileRows);
      } else {
        break;
      }
    }
    blocks = count();
    workers =
        args.batch * args.rows * args.columns * args.depth > kLeastProducts ? std::min(blocks, threads) : 1;
    slice_floats = width * depth;
    // Sums that are revisited do better close together than in the output, whose rows may share cache sets.
    const bool is_one_slice = args.depth <= kSliceDepth;
    sums_in_place = is_one_slice && args.a.values.dtype == DType::f32 && args.columns % kPanelRows == 0 &&
                    addend.data == nullptr;
    sum_rows = sums_in_place || !is_one_slice ? rows : kTileRows;
    worker_floats = slice_floats + (sums_in_place ? 0 : sum_rows * width);
  }

  kernels::Buffer addend;  // may be null
  int64_t rows;
  int64_t width;
  int64_t blocks;
  int64_t workers;
  bool sums_in_place;  // in the output, and not after the slice in the workspace
  int64_t sum_rows;    // with a single slice, each tile can use the last one's
  int64_t slice_floats;
  int64_t worker_floats;
};

/// Four floats from each of several rows, which are `stride` apart.
template <class D>
HWY_INLINE hn::Vec<D> load_fours(D tag, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(tag) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(tag, load_fours(half, from + hn::MaxLanes(half) / 4 * stride, stride),
                       load_fours(half, from, stride));
  }
}

/// Turns 16 rows into as many columns of a strip. The loads do the part of the shuffling that is costly.
void transpose_panel(const float* rows, int64_t stride, int64_t depth, float* strip) {
  int64_t k = 0;
  for (; k + 4 <= depth; k += 4) {
    for (int64_t i = 0; i < kPanelRows; i += kLanes) {
      const auto read = [&](int row) HWY_ATTR {
        return load_fours(kFloats, rows + (i + row) * stride + k, 4 * stride);
      };
      const Vector low_even = hn::InterleaveLower(kFloats, read(0), read(2));
      const Vector low_odd = hn::InterleaveLower(kFloats, read(1), read(3));
      const Vector high_even = hn::InterleaveUpper(kFloats, read(0), read(2));
      const Vector high_odd = hn::InterleaveUpper(kFloats, read(1), read(3));
      float* to = strip + k * kStripWidth + i;
      store(hn::InterleaveLower(kFloats, low_even, low_odd), to);
      store(hn::InterleaveUpper(kFloats, low_even, low_odd), to + kStripWidth);
      store(hn::InterleaveLower(kFloats, high_even, high_odd), to + 2 * kStripWidth);
      store(hn::InterleaveUpper(kFloats, high_even, high_odd), to + 3 * kStripWidth);
    }
  }
  for (; k < depth; ++k) {
    for (int64_t i = 0; i < kPanelRows; ++i) strip[k * kStripWidth + i] = rows[i * stride + k];
  }
}

/// b [depth, width] as strips of [depth, kStripWidth] floats, padded with zeros.
template <class T>
void pack_slice(const T* b, int64_t row_stride, int64_t column_stride, int64_t depth, int64_t width,
                float* slice) {
  const auto place = [&](int64_t k, int64_t column) {
    return slice + (column / kStripWidth * depth + k) * kStripWidth + column % kStripWidth;
  };
  if (width % kStripWidth != 0) std::fill_n(place(0, width - width % kStripWidth), depth * kStripWidth, 0.0F);
  if (column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k, b += row_stride) {
      for (int64_t i = 0; i < width; i += kLanes) {
        fetch_soon(b + 4 * row_stride + i);
        store(load(b + i, width - i), place(k, i));
      }
    }
    return;
  }
  for (int64_t first = 0; first < width; first += kPanelRows, b += kPanelRows * column_stride) {
    const int64_t count = std::min(kPanelRows, width - first);
    if constexpr (std::is_same_v<T, float>) {
      if (row_stride == 1 && count == kPanelRows &&
          column_stride % 512 != 0) {  // else they would share a set of L1
        transpose_panel(b, column_stride, depth, place(0, first));
        continue;
      }
    }
    HWY_ALIGN float columns[kPanelRows][kSliceDepth + kPanelRows];
    for (int64_t i = count; i < kPanelRows; ++i) std::fill_n(columns[i], depth, 0.0F);
    for (int64_t i = 0; i < count; ++i) {
      const T* column = b + i * column_stride;
      if (row_stride == 1) convert(column, columns[i], depth);
      for (int64_t k = 0; row_stride != 1 && k < depth; ++k)
        columns[i][k] = static_cast<float>(column[k * row_stride]);
    }
    transpose_panel(columns[0], std::size(columns[0]), depth, place(0, first));
  }
}

/// Narrows each strip, where it lies, to pairs of bf16.
[[maybe_unused]] void pair_up(float* slice, int64_t depth, int64_t width) {
  const hn::RebindToUnsigned<decltype(kFloats)> words;
  for (float* strip = slice; strip < slice + width * depth; strip += kStripWidth * depth) {
    for (int64_t k = 0; k < depth; k += 2) {
      for (int64_t i = 0; i < kStripWidth; i += kLanes) {
        const auto even = hn::ShiftRight<16>(hn::BitCast(words, load(strip + k * kStripWidth + i)));
        const Vector odd = k + 1 < depth ? load(strip + (k + 1) * kStripWidth + i) : splat(0);
        store(hn::Or(hn::BitCast(kFloats, even), odd), strip + k / 2 * kStripWidth + i);
      }
    }
  }
}

/// A few rows of a, as the micro-kernel takes them: floats where they are, and the rest through a buffer.
template <class T, bool kInPairs>
struct InputTile {
  InputTile(const T* a, int64_t a_stride, int64_t rows, int64_t depth) {
    if constexpr (std::is_same_v<T, float>) {
      values = a;
      stride = a_stride;
    } else if constexpr (kInPairs) {
      for (int64_t r = 0; r < rows; ++r) {
        buffer[r][depth / 2] = 0;
        std::memcpy(buffer[r], a + r * a_stride, depth * sizeof(T));
      }
    } else {
      for (int64_t r = 0; r < rows; ++r) convert(a + r * a_stride, buffer[r], depth);
    }
  }

  HWY_ALIGN float buffer[kTileRows][kSliceDepth + kPanelRows];
  const float* values = buffer[0];
  int64_t stride = kSliceDepth + kPanelRows;
};

void fetch_rows(kernels::Buffer array, int64_t at, int64_t stride, int64_t rows, int64_t width) {
  const int64_t size = size_of(array.dtype);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t i = 0; i < width * size; i += 64)
      fetch_soon(static_cast<const char*>(array.data) + (at + r * stride) * size + i);
  }
}

/// Writes `width` sums to the output from element `at` on, with the addend if there is one.
template <class Out>
void write_sums(const float* sums, const void* addend, void* out, int64_t at, int64_t width) {
  Out* to = static_cast<Out*>(out) + at;
  if (addend == nullptr) return convert(sums, to, width);
  const Out* from = static_cast<const Out*>(addend) + at;
  for (int64_t i = 0; i < width; i += kLanes)
    store(hn::Add(load(sums + i), load(from + i, width - i)), to + i, width - i);
}

template <class T, class Format>
void multiply_block(const GemmArgs& args, const Plan& plan, int64_t block, float* slice) {
  constexpr bool kInPairs = std::is_same_v<Format, NativePairs<Strips>>;
  const int64_t across = ceil_div(args.columns, plan.width);
  const int64_t down = ceil_div(args.rows, plan.rows);
  const int64_t matrix = block / across / down;
  const int64_t top = block / across % down * plan.rows;
  const int64_t left = block % across * plan.width;
  const int64_t rows = std::min(plan.rows, args.rows - top);
  const int64_t width = std::min(plan.width, args.columns - left);
  const T* a = static_cast<const T*>(args.a.values.data) + matrix * args.a.strides[0] + top * args.depth;
  const T* b =
      static_cast<const T*>(args.b.values.data) + matrix * args.b.strides[0] + left * args.b.strides[2];
  const int64_t corner = (matrix * args.rows + top) * args.columns + left;
  const bool widens = plan.addend.data != nullptr && plan.addend.dtype == DType::f32;
  const auto write = widens ? write_sums<float> : write_sums<T>;
  float* sums = plan.sums_in_place ? static_cast<float*>(args.out) + corner : slice + plan.slice_floats;
  const int64_t sum_stride = plan.sums_in_place ? args.columns : plan.width;

  HWY_ALIGN float bias[kSliceWidth];
  std::fill_n(bias, plan.width, 0.0F);
  if (args.bias != nullptr) std::copy_n(args.bias + left, width, bias);
  for (int64_t done = 0; done < args.depth; done += kSliceDepth) {
    const int64_t depth = std::min(kSliceDepth, args.depth - done);
    pack_slice(b + done * args.b.strides[1], args.b.strides[1], args.b.strides[2], depth, width, slice);
    if constexpr (kInPairs) pair_up(slice, depth, width);
    const int64_t lines = ceil_div<int64_t>(depth * sizeof(T), 64);
    const int64_t lines_per_strip = ceil_div(lines, ceil_div(width, kStripWidth));

    for (int64_t row = 0; row < rows; row += kTileRows) {
      const int64_t count = std::min<int64_t>(kTileRows, rows - row);
      const T* inputs = a + row * args.depth + done;
      const InputTile<T, kInPairs> tile(inputs, args.depth, count, depth);
      float* tile_sums = sums + (row < plan.sum_rows ? row : 0) * sum_stride;
      if (plan.addend.data != nullptr && done + depth == args.depth)
        fetch_rows(plan.addend, corner + row * args.columns, args.columns, count, width);
      for (int64_t i = 0, line = 0; i < width; i += kStripWidth) {
        // The next tile's inputs, a few lines at a time so that nothing waits for them.
        for (const int64_t end = std::min(lines, line + lines_per_strip); line < end; ++line) {
          for (int r = kTileRows; r < 2 * kTileRows; ++r)
            fetch_soon(inputs + r * args.depth + line * 64 / sizeof(T));
        }
        float* to = tile_sums + i;
        multiply_panels<Format>(
            {tile.values, tile.stride, slice + i * depth, kPanelRows, kInPairs ? ceil_div(depth, 2) : depth,
             to, sum_stride, done == 0 ? bias + i : to, done == 0 ? 0 : sum_stride},
            count, ceil_div(std::min(kStripWidth, width - i), kPanelRows));
      }
      if (plan.sums_in_place || done + depth < args.depth) continue;
      for (int64_t r = 0; r < count; ++r)
        write(tile_sums + r * sum_stride, plan.addend.data, args.out, corner + (row + r) * args.columns,
              width);
    }
  }
}

void multiply_floats(const GemmArgs& args, kernels::Buffer addend) {
  void (*multiply)(const GemmArgs&, const Plan&, int64_t, float*) = nullptr;
  visit_model_dtype(args.a.values.dtype, [&]<class T>(T) { multiply = multiply_block<T, Strips>; });
  if constexpr (kMayMultiplyBf16) {
    if (args.a.values.dtype == DType::bf16 && multiplies_bf16())
      multiply = multiply_block<BFloat16, NativePairs<Strips>>;
  }
  const Plan plan(args, addend);
  share_out(plan.blocks, plan.workers, [&](int64_t block, int64_t worker) {
    multiply(args, plan, block, static_cast<float*>(args.workspace) + worker * plan.worker_floats);
  });
}

int64_t workspace_floats(const GemmArgs& args, kernels::Buffer addend) {
  const Plan plan(args, addend);
  return plan.workers * plan.worker_floats;
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {
namespace {

using kernels::GemmArgs;

/// For f64 and i64: adds multiples of b's rows, a strip at a time, to a row of sums.
template <class T>
void multiply_plainly(const GemmArgs& args) {
  constexpr int64_t kStrip = 64;
  const int64_t strips = ceil_div(args.columns, kStrip);
  for_each_row(
      args.batch * strips * args.rows, args.depth * std::min(kStrip, args.columns), [&](int64_t task) {
        const int64_t row = task % args.rows;
        const int64_t first = task / args.rows % strips * kStrip;
        const int64_t matrix = task / args.rows / strips;
        const int64_t width = std::min(kStrip, args.columns - first);
        const T* a =
            static_cast<const T*>(args.a.values.data) + matrix * args.a.strides[0] + row * args.depth;
        const T* b = static_cast<const T*>(args.b.values.data) + matrix * args.b.strides[0] +
                     first * args.b.strides[2];
        T sums[kStrip] = {};
        for (int64_t k = 0, step = args.b.strides[2]; k < args.depth; ++k, b += args.b.strides[1]) {
          for (int64_t i = 0; i < width; ++i) sums[i] += a[k] * b[i * step];
        }
        std::copy_n(sums, width,
                    static_cast<T*>(args.out) + (matrix * args.rows + row) * args.columns + first);
      });
}

}  // namespace

HWY_EXPORT(workspace_floats);
int64_t workspace_bytes(const kernels::AddingGemmArgs& args) {
  return HWY_DYNAMIC_DISPATCH(workspace_floats)(args.product, args.addend) * int64_t{sizeof(float)};
}

int64_t workspace_bytes(const GemmArgs& args) {
  return is_model_dtype(args.a.values.dtype) ? workspace_bytes(kernels::AddingGemmArgs{args}) : 0;
}

HWY_EXPORT(multiply_floats);
void run(const kernels::AddingGemmArgs& args) {
  HWY_DYNAMIC_DISPATCH(multiply_floats)(args.product, args.addend);
}

void run(const GemmArgs& args) {
  if (args.a.values.dtype == DType::f64) return multiply_plainly<double>(args);
  if (args.a.values.dtype == DType::i64) return multiply_plainly<int64_t>(args);
  run(kernels::AddingGemmArgs{args});
}

}  // namespace treadle::cpu
#endif
