#include <treadle/ops/take_put.hpp>

#include <treadle/core/check.hpp>
#include <treadle/kernels/launch.hpp>
#include <treadle/ops/elementwise.hpp>
#include <treadle/ops/in_place.hpp>
#include <treadle/ops/sort.hpp>

namespace treadle::detail {
namespace {

kernels::IndexRule rule_for(const Tensor& x, IndexUse use) {
  return {use.op, x.shape()[use.dim], x.strides()[use.dim], use.wraps};
}

/// x with this shape and no movement along `dim`, which the index supplies.
Tensor pinned(const Tensor& x, const Shape& shape, int dim) {
  Strides strides = x.strides();
  strides[dim] = 0;
  return x.alias(shape, strides);
}

/// Whole rows of a transposed table cost a cache line for each element, which soon comes to more than a copy.
bool is_worth_transposing(const Tensor& x, const Tensor& index, int dim) {
  const int last = x.dim() - 1;
  return dim < last && index.strides()[last] == 0 && x.strides()[dim] == 1 && x.strides()[last] >= 16 &&
         x.numel() >= 1 << 16 && x.numel() <= 4 * index.numel();
}

void put_elements(const Tensor& x, Tensor index, const Tensor& source, IndexUse use, bool adds) {
  if (index.numel() == 0) return;
  TREADLE_CHECK(!repeats_elements(x),
                "{}: cannot write to {} with strides {}, whose elements share memory; clone it first", use.op,
                x.shape(), x.strides());
  if (adds && x.device() == Device::cpu && size_of(x.dtype()) == 2 &&
      is_floating(x.dtype())) {  // to round only once
    const Tensor wide = copy_of(x, DType::f32, x.device());
    put_elements(wide, index, copy_of(source, DType::f32, x.device()), use, adds);
    return copy_elements(x, wide);
  }
  const Shape shape = index.shape();
  Tensor order;
  if (x.device() == Device::cuda && shape[use.dim] > 1) {
    // Sorted, the writes to one place are neighbours, and one thread can do them in order.
    Shape distinct = shape;
    for (int dim = 0; dim < index.dim(); ++dim)
      distinct[dim] = dim != use.dim && index.strides()[dim] == 0 ? 1 : shape[dim];
    index = index.alias(distinct, index.strides());
    if (use.wraps) {
      const int64_t size = x.shape()[use.dim];
      index =
          add_scaled(index, eq(index, clamp(index, -size, -1)), size);  // a bad one is reported as it came
      use.wraps = false;
    }
    const auto [sorted, steps] = sort(index, use.dim);
    index = sorted.expand(shape);
    order = steps;
  }
  Shape across = shape;
  across[use.dim] = 1;
  const Tensor arrays[] = {pinned(source, across, use.dim), pinned(index, across, use.dim)};
  const Operand inputs[] = {arrays[0], arrays[1]};
  kernels::launch(x.device(), kernels::PutArgs{make_loop(pinned(x, across, use.dim), inputs),
                                               rule_for(x, use), shape[use.dim], source.strides()[use.dim],
                                               index.strides()[use.dim], adds, data_or_null<int64_t>(order)});
}

}  // namespace

Tensor checked_index(const char* op, const Tensor& x, const Tensor& index) {
  TREADLE_CHECK(index.dtype() == DType::i64 || index.dtype() == DType::i32 || index.numel() == 0,
                "{}: indices must be i64 or i32, not {}", op, index.dtype());
  TREADLE_CHECK(index.device() == x.device(),
                "{}: expected all tensors to be on the same device, but found cuda and cpu", op);
  return index.to(DType::i64);
}

Tensor spread_index(const Tensor& index, const Tensor& x, int dim) {
  Shape shape = x.shape();
  Strides strides = shape;
  for (int d = 0; d < x.dim(); ++d) strides[d] = d == dim && index.dim() > 0 ? index.strides()[0] : 0;
  shape[dim] = index.numel();
  return index.alias(shape, strides);
}

Tensor take(const Tensor& x, const Tensor& index, IndexUse use) {
  const Tensor out = Tensor::empty(index.shape(), x.dtype(), x.device());
  if (out.numel() > 0) {
    const Tensor table = is_worth_transposing(x, index, use.dim) ? dense_as(x, x.dtype()) : x;
    const Tensor source = pinned(table, index.shape(), use.dim);
    const Operand inputs[] = {source, index};
    kernels::launch(x.device(), kernels::TakeArgs{make_loop(out, inputs), rule_for(table, use)});
  }
  return record(use.op, out, {x}, {index}, [use](const Backward& b) {
    const Tensor grad =
        Tensor::zeros(b.input_shape(0), kernels::compute_dtype(b.grad().dtype()), b.grad().device());
    put_elements(grad, b.saved(0), b.grad().to(grad.dtype()), use, true);
    return Gradients{grad};
  });
}

const Tensor& put_(const Tensor& x, const Tensor& index, const Tensor& source, IndexUse use, bool adds) {
  const auto write = [&] { put_elements(x, apart_from(x, index), apart_from(x, source), use, adds); };
  const auto compute = [&] {
    const Tensor out = copy_of(x, x.dtype(), x.device());
    put_elements(out, index, source, use, adds);
    return record(use.op, out, {x, source}, {index}, [use, adds](const Backward& b) {
      Gradients grads = {b.grad(), b.needs(1) ? take(b.grad(), b.saved(0), use) : Tensor()};
      if (adds || !b.needs(0)) return grads;
      grads[0] = b.grad().clone();
      put_elements(grads[0], b.saved(0),
                   Tensor::zeros({}, b.grad().dtype(), b.grad().device()).expand(b.saved(0).shape()), use,
                   false);
      return grads;
    });
  };
  return write_in_place(use.op, x, {source}, write, compute);
}

}  // namespace treadle::detail
