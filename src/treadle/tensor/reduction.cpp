// Fitting a reduction over any dimensions of any layout to the kernels' [outer, length, inner].
#include <algorithm>
#include <cmath>
#include <utility>

#include <treadle/kernels/launch.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle {
namespace {

using kernels::ReduceArgs;

/// Neighbouring dimensions that all three arrays can walk as one.
struct Group {
  int64_t size = 1;
  int64_t x = 0, other = 0, out = 0;  // strides
  DimMask dims = 0;
};

/// Innermost first.
struct Groups {
  Group list[kMaxRank];
  int count = 0;

  void add(const Group& next) {
    if (Group* last = count > 0 ? &list[count - 1] : nullptr;
        last != nullptr && next.x == last->size * last->x && next.other == last->size * last->other &&
        next.out == last->size * last->out) {
      last->size *= next.size;
      last->dims |= next.dims;
    } else {
      list[count++] = next;
    }
  }
};

Shape reduced_shape(const Tensor& x, DimMask dims) {
  Shape shape = x.shape();
  for (int dim = 0; dim < x.dim(); ++dim) shape[dim] = (dims >> dim & 1) != 0 ? 1 : shape[dim];
  return shape;
}

/// What combines the partial results of an op.
ReduceOp combiner_of(ReduceOp op) { return op >= ReduceOp::sum_products ? ReduceOp::sum : op; }

void run_on_gpu(ReduceArgs args) {
  const int64_t bytes = cuda::plan_chunks(args);
  const Tensor workspace = bytes > 0 ? Tensor::empty({bytes}, DType::u8, Device::cuda) : Tensor();
  args.workspace = buffer_of(workspace).data;
  cuda::run(args);
}

void run_in_stages(ReduceArgs args) {
  args.chunks = 1;
  const int64_t wanted = cpu::chunks_for(args);
  if (wanted == 1) return cpu::run(args);
  ReduceArgs first = args;
  first.chunks = ceil_div(args.length, ceil_div(args.length, wanted));  // none is left empty
  const Shape shape = {args.outer, first.chunks, args.inner};
  const Tensor partials = Tensor::empty(shape, args.compute);
  const Tensor indices = args.indices != nullptr ? Tensor::empty(shape, DType::i64) : Tensor();
  first.out = {buffer_of(partials), {first.chunks * args.inner, args.inner, 1}};
  first.divisor = 1;
  first.takes_root = false;
  first.indices = data_or_null<int64_t>(indices);
  cpu::run(first);

  args.op = combiner_of(args.op);
  args.length = first.chunks;
  args.x = first.out;
  args.other = {};
  args.chunk_indices = first.indices;
  run_in_stages(args);
}

/// A copy with the kept dimensions outermost and in order, which leaves one group of each kind.
Tensor with_reduced_dims_last(const Tensor& x, const Shape& shape, DimMask dims) {
  Strides strides = shape;
  int64_t stride = 1;
  for (const DimMask wanted : {dims, ~dims}) {
    for (int dim = shape.rank() - 1; dim >= 0; --dim) {
      if ((wanted >> dim & 1) != 0) strides[dim] = std::exchange(stride, stride * shape[dim]);
    }
  }
  Tensor copy = Tensor::empty_strided(shape, strides, x.dtype(), x.device());
  copy_elements(copy, x);
  return copy;
}

/// The elements that one result of a reduction comes from.
Tensor reduced_into(const Tensor& x, const Shape& results, int64_t result) {
  Shape shape = x.shape();
  int64_t skipped = 0;
  for (int dim = x.dim() - 1; dim >= 0; result /= results[dim--]) {
    skipped += result % results[dim] * x.strides()[dim];
    shape[dim] /= results[dim];
  }
  return x.alias(shape, x.strides(), skipped);
}

/// For dense floats on the CPU.
bool is_finite(const Tensor& x) {
  const float* values = x.data<float>();
  return std::count_if(values, values + x.numel(), [](float value) { return !std::isfinite(value); }) == 0;
}

}  // namespace

Tensor reduce_elements(ReduceOp op, const Tensor& x, DimMask dims, DType dtype,
                       const ReduceOptions& options) {
  const Shape shape = reduced_shape(x, dims);
  if (x.numel() == 0) {
    return Tensor::full(shape, (op == ReduceOp::prod ? 1.0 : 0.0) / options.divisor, dtype, x.device());
  }
  const Strides out_strides = contiguous_strides(shape);
  Groups reduced;
  Groups kept;
  for (const int64_t next : memory_order(x)) {
    const auto dim = static_cast<int>(next);
    const bool is_reduced = (dims >> dim & 1) != 0;
    (is_reduced ? reduced : kept)
        .add({x.shape()[dim], x.strides()[dim],
              options.other.defined() ? broadcast_stride(options.other, dim, x.dim()) : 0,
              is_reduced ? 0 : out_strides[dim], 1U << dim});
  }

  // Bytes fit floats exactly, which have the vector kernels.
  const bool is_byte_extreme = size_of(x.dtype()) == 1 && op >= ReduceOp::max && op <= ReduceOp::argmin;
  const DType compute =
      is_byte_extreme ? DType::f32 : kernels::compute_dtype(is_floating(dtype) ? dtype : x.dtype());
  const bool on_gpu = x.device() == Device::cuda;
  if (!on_gpu && reduced.count > 1 && reduced.count + kept.count <= 3) {
    const Group& longest = *std::max_element(reduced.list, reduced.list + reduced.count,
                                             [](auto& a, auto& b) { return a.size < b.size; });
    const Tensor partial =
        reduce_elements(op, x, longest.dims, kernels::compute_dtype(dtype), {options.other});
    return reduce_elements(combiner_of(op), partial, dims, dtype,
                           {.divisor = options.divisor, .takes_root = options.takes_root});
  }
  if (reduced.count > (on_gpu ? 2 : 1) || kept.count > 2) {
    ReduceOptions regrouped = options;
    if (options.other.defined() && !options.centers.defined())
      regrouped.other = with_reduced_dims_last(options.other, x.shape(), dims);
    const Tensor copy = with_reduced_dims_last(x, x.shape(), dims);
    if (options.centers.defined()) regrouped.other = copy.alias(shape, copy.strides());
    return reduce_elements(op, copy, dims, dtype, regrouped);
  }

  Tensor out = Tensor::empty(shape, dtype, x.device());
  const Group& outer = kept.list[1];
  const Group& inner = kept.list[0];
  Group middle = reduced.list[0];
  Group repeated = reduced.list[1];
  if (middle.size < std::min<int64_t>(repeated.size, 32)) std::swap(middle, repeated);
  const ReduceArgs args = {.op = op,
                           .compute = compute,
                           .outer = outer.size,
                           .length = middle.size,
                           .inner = inner.size,
                           .x = {buffer_of(x), {outer.x, middle.x, inner.x}},
                           .other = {buffer_of(options.other), {outer.other, middle.other, inner.other}},
                           .out = {buffer_of(out), {outer.out, 0, inner.out}},
                           .divisor = options.divisor,
                           .indices = data_or_null<int64_t>(options.indices),
                           .takes_root = options.takes_root,
                           .repeats = repeated.size,
                           .x_repeat_stride = repeated.x,
                           .other_repeat_stride = repeated.other,
                           .centers = data_or_null<float>(options.centers)};
  on_gpu ? run_on_gpu(args) : run_in_stages(args);
  return out;
}

Spread spread_of(const Tensor& x, DimMask dims, double divisor, bool takes_root) {
  const DType dtype = kernels::compute_dtype(x.dtype());
  const Tensor first = x.alias(reduced_shape(x, dims), x.strides());
  if (x.numel() == 0) {
    return {Tensor::full(first.shape(), NAN, dtype, x.device()),
            Tensor::full(first.shape(), NAN, dtype, x.device())};
  }
  ReduceOptions options = {.other = first, .divisor = divisor, .takes_root = takes_root};
  if (x.device() == Device::cuda && dtype == DType::f32) {
    options.centers = Tensor::empty(first.shape(), dtype, x.device());
    return {options.centers, reduce_elements(ReduceOp::sum_squared_gaps, x, dims, dtype, options)};
  }
  const int64_t count = x.numel() / first.numel();
  options.other = reduce_elements(ReduceOp::sum_gaps, x, dims, dtype, {first, static_cast<double>(count)});
  map_elements(MapOp::add, options.other, dtype, {options.other, first});
  const Tensor spread = reduce_elements(ReduceOp::sum_squared_gaps, x, dims, dtype, options);
  if (dtype == DType::f64 || divisor == 0 || is_finite(spread)) return {options.other, spread};
  // Squares overflow from 1e19, long before their mean or its root does. Only a row of finite elements, which
  // differ from themselves by zero, can gain from doubles.
  const Tensor self_gaps = reduce_elements(ReduceOp::sum_gaps, x, dims, dtype, {x});
  const Tensor centers = dense_as(options.other, dtype), spreads = dense_as(spread, dtype);
  for (int64_t i = 0; i < spreads.numel(); ++i) {
    if (std::isfinite(spreads.data<float>()[i]) || self_gaps.data<float>()[i] != 0) continue;
    const Tensor row = copy_of(reduced_into(x, first.shape(), i), DType::f64, x.device());
    const auto [center, wide] = spread_of(row, dims, divisor, takes_root);
    centers.data<float>()[i] = static_cast<float>(*center.data<double>());
    spreads.data<float>()[i] = static_cast<float>(*wide.data<double>());
  }
  return {centers, spreads};
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int added = x.dim() - shape.rank();
  DimMask dims = 0;
  for (int dim = 0; dim < x.dim(); ++dim) dims |= dim < added || shape[dim - added] == 1 ? 1U << dim : 0;
  return reduce_elements(ReduceOp::sum, x, dims, x.dtype()).alias(shape, contiguous_strides(shape));
}

}  // namespace treadle
