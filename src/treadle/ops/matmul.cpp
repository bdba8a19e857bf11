#include <treadle/ops/matmul.hpp>

#include <array>

#include <treadle/autograd/autocast.hpp>
#include <treadle/core/check.hpp>
#include <treadle/core/steady_threads.hpp>
#include <treadle/kernels/cuda/linear/plan.hpp>
#include <treadle/kernels/launch.hpp>
#include <treadle/ops/cuda_gemm.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle {
namespace {

/// A stack of matrices, [batch, rows, columns]. Reshaping one this way makes no tensor.
struct Stack {
  Tensor owner;
  Shape sizes;
  Strides strides;

  Stack transposed() const {
    return {owner, {sizes[0], sizes[2], sizes[1]}, {strides[0], strides[2], strides[1]}};
  }
  bool has_dense_rows() const {
    return (strides[2] == 1 || sizes[2] == 1) && (strides[1] == sizes[2] || sizes[1] == 1);
  }
  kernels::Array3 for_kernel() const { return {buffer_of(owner), {strides[0], strides[1], strides[2]}}; }

  /// Itself if it has this dtype and, when `dense` asks for them, dense rows. A matrix that repeats is copied
  /// once.
  Stack as(DType dtype, bool dense) const {
    if (owner.dtype() == dtype && (!dense || has_dense_rows())) return *this;
    const Tensor distinct = owner.alias({strides[0] == 0 ? 1 : sizes[0], sizes[1], sizes[2]}, strides);
    const Tensor copy = dense ? dense_as(distinct, dtype) : copy_of(distinct, dtype, owner.device());
    return {copy, sizes, {strides[0] == 0 ? 0 : copy.strides()[0], copy.strides()[1], copy.strides()[2]}};
  }
};

/// x, which has at least two dimensions, broadcast along `batch`.
Stack stack_of(const Tensor& x, const Shape& batch) {
  const Shape sizes = {batch.element_count(), x.size(-2), x.size(-1)};
  if (x.dim() == 2) return {x, sizes, {0, x.strides()[0], x.strides()[1]}};
  Shape shape = batch;
  shape.push_back(sizes[1]);
  shape.push_back(sizes[2]);
  const Tensor flat = x.detach().expand(shape).reshape(sizes);
  return {flat, sizes, flat.strides()};
}

/// The CPU's kernel packs its right operand, and needs dense rows on the left. This counts, in elements
/// copied, what that costs, and the lanes that a ragged width wastes.
int64_t cpu_overhead(const Stack& a, const Stack& b) {
  const int64_t wasted = round_up(b.sizes[2], 16) - b.sizes[2];
  return a.sizes[2] * ((a.has_dense_rows() ? 0 : 4) * a.sizes[1] + (b.strides[2] == 1 ? 2 : 3) * b.sizes[2] +
                       a.sizes[1] * wasted / 4);
}

void run_on_cpu(const Stack& a, const Stack& b, const Tensor& bias, const Tensor& out) {
  kernels::GemmArgs args = {a.sizes[0],
                            a.sizes[1],
                            b.sizes[2],
                            a.sizes[2],
                            a.for_kernel(),
                            b.for_kernel(),
                            data_or_null<float>(bias),
                            out.raw_data()};
  const SteadyThreadCount steady;
  const Tensor workspace = Tensor::empty({cpu::workspace_bytes(args)}, DType::u8);
  args.workspace = workspace.raw_data();
  cpu::run(args);
}

void run_on_cuda(const Stack& a, const Stack& b, const Tensor& bias, const Tensor& out) {
  const auto [batch, rows, columns, depth] = std::array{a.sizes[0], a.sizes[1], b.sizes[2], a.sizes[2]};
  const kernels::LinearArgs layer = {.x = buffer_of(a.owner),
                                     .rows = rows,
                                     .weight = {buffer_of(b.owner), columns, depth},
                                     .bias = data_or_null<float>(bias),
                                     .out = buffer_of(out)};
  if (batch == 1 && rows <= 8 && is_model_dtype(out.dtype()) && a.has_dense_rows() &&
      b.transposed().has_dense_rows() && cuda::plan_linear(layer, cuda::gpu_limits()).has_own_kernel())
    return cuda::run(layer);
  detail::run_gemm({.precision = cuda::precision_of(out.dtype()),
                    .rows = rows,
                    .columns = columns,
                    .depth = depth,
                    .a = {a.owner.raw_data(), a.strides[1], a.strides[2], a.strides[0]},
                    .b = {b.owner.raw_data(), b.strides[2], b.strides[1], b.strides[0]},
                    .out = layer.out,
                    .batch = batch,
                    .bias = layer.bias});
}

/// out [batch, rows, columns] = a b + bias.
void run_product(const Stack& a, const Stack& b, const Tensor& bias, const Tensor& out) {
  const bool on_cpu = out.device() == Device::cpu;
  (on_cpu ? run_on_cpu : run_on_cuda)(a.as(out.dtype(), on_cpu), b.as(out.dtype(), false), bias, out);
}

/// a b + bias, outside any graph, with the given shape.
Tensor multiply(const Stack& a, const Stack& b, const Tensor& bias, const Shape& shape) {
  const DType dtype = a.owner.dtype();
  const Device device = a.owner.device();
  const auto [batch, rows, columns, depth] = std::array{a.sizes[0], a.sizes[1], b.sizes[2], a.sizes[2]};
  const DType kernel_dtype = is_floating(dtype) ? dtype : kernels::compute_dtype(dtype);
  const Tensor plain_bias = bias.defined() ? bias.detach() : bias;
  const auto finish = [&](const Tensor& wide) {
    Tensor out =
        wide.dtype() == dtype && wide.is_contiguous() ? wide : Tensor::empty(wide.shape(), dtype, device);
    if (bias.defined()) map_elements(MapOp::add, out, dtype, {wide, plain_bias});
    if (!bias.defined() && !out.is_same(wide)) copy_elements(out, wide);
    return out.alias(shape, contiguous_strides(shape));
  };

  if (shape.element_count() == 0 || depth == 0)
    return finish(Tensor::zeros({batch, rows, columns}, dtype, device));
  if (rows == 1 || columns == 1) {  // each element is read once, so packing could only lose
    const Stack matrix = columns == 1 ? a : b.transposed();
    const Stack vector = columns == 1 ? b.transposed() : a;
    const Tensor sums =
        reduce_elements(ReduceOp::sum_products, matrix.owner.alias(matrix.sizes, matrix.strides), 1U << 2,
                        kernels::compute_dtype(dtype), {vector.owner.alias(vector.sizes, vector.strides)});
    return finish(sums.alias({batch, rows, columns}, {rows * columns, columns, 1}));
  }
  const bool rounds_once_if_flipped = !bias.defined() || size_of(kernel_dtype) > 2;
  if (device == Device::cpu && rounds_once_if_flipped &&
      cpu_overhead(b.transposed(), a.transposed()) + 4 * rows * columns < cpu_overhead(a, b)) {
    const Tensor flipped = Tensor::empty({batch, columns, rows}, kernel_dtype, device);
    run_product(b.transposed(), a.transposed(), {}, flipped);
    return finish(flipped.alias({batch, rows, columns}, {rows * columns, 1, rows}));
  }
  const bool fuses_bias = is_model_dtype(dtype);
  Tensor out = Tensor::empty(fuses_bias ? shape : Shape{batch, rows, columns}, kernel_dtype, device);
  run_product(a, b, fuses_bias ? dense_as(bias, DType::f32) : Tensor(), out);
  return fuses_bias ? out : finish(out);
}

void check_operands(const char* op, const Tensor& a, const Tensor& b) {
  TREADLE_CHECK(a.dtype() == b.dtype() && a.dtype() != DType::boolean,
                "{}: the operands must have one dtype, and not bool, but have {} and {}", op, a.dtype(),
                b.dtype());
  TREADLE_CHECK(a.device() == b.device(),
                "{}: expected all tensors to be on the same device, but found {} and {}", op, a.device(),
                b.device());
}

Shape leading(Shape shape, int dropped) {
  for (int i = 0; i < dropped; ++i) shape.erase(shape.rank() - 1);
  return shape;
}

/// x [..., width] as one matrix.
Stack rows_of(const Tensor& x) {
  const Shape sizes = {1, leading(x.shape(), 1).element_count(), x.size(-1)};
  if (const auto strides = strides_for_view(x.shape(), x.strides(), sizes)) return {x, sizes, *strides};
  return {dense_as(x, x.dtype()), sizes, contiguous_strides(sizes)};
}

/// x [..., depth] times one matrix, stored as [depth, width] or, when `is_transposed`, as [width, depth].
Tensor project(const char* op, const Tensor& x, const Tensor& matrix, bool is_transposed,
               const Tensor& bias) {
  const auto right = [is_transposed](const Tensor& stored) {
    return is_transposed ? stack_of(stored, {}).transposed() : stack_of(stored, {});
  };
  Shape shape = x.shape();
  shape[x.dim() - 1] = matrix.size(is_transposed ? 0 : 1);
  const Tensor none;
  return record(op, multiply(rows_of(x), right(matrix), bias, shape), {x, matrix, bias},
                {tracks_gradient({matrix}) ? x : none, tracks_gradient({x}) ? matrix : none},
                [=](const Backward& b) {
                  const Stack g = rows_of(b.grad());
                  Gradients grads = {{}, {}, b.grad()};
                  if (b.needs(0))
                    grads[0] = multiply(g, right(b.saved(1)).transposed(), {}, b.input_shape(0));
                  if (b.needs(1)) {
                    const Stack inputs = rows_of(b.saved(0));
                    grads[1] = is_transposed ? multiply(g.transposed(), inputs, {}, b.input_shape(1))
                                             : multiply(inputs.transposed(), g, {}, b.input_shape(1));
                  }
                  return grads;
                });
}

Tensor product(const char* op, const Tensor& a, const Tensor& b) {
  if (const autograd::Caster cast(autograd::kToHalf, a); cast) return product(op, cast(a), cast(b));
  check_operands(op, a, b);
  TREADLE_CHECK(a.dim() > 0 && b.dim() > 0 && a.size(-1) == b.size(b.dim() == 1 ? 0 : -2),
                "{}: shapes {} and {} cannot be multiplied", op, a.shape(), b.shape());
  if (b.dim() == 1) return project(op, a, b.unsqueeze(1), false, {}).squeeze(-1);
  if (b.dim() == 2) return project(op, a, b, false, {});
  if (a.dim() == 1) return product(op, a.unsqueeze(0), b).squeeze(-2);
  const Shape batch = broadcast_shapes(leading(a.shape(), 2), leading(b.shape(), 2), op);
  Shape shape = batch;
  shape.push_back(a.size(-2));
  shape.push_back(b.size(-1));
  const Tensor none;
  return record(op, multiply(stack_of(a, batch), stack_of(b, batch), {}, shape), {a, b},
                {tracks_gradient({b}) ? a : none, tracks_gradient({a}) ? b : none}, [](const Backward& back) {
                  return Gradients{
                      back.needs(0) ? matmul(back.grad(), back.saved(1).transpose(-1, -2)) : Tensor(),
                      back.needs(1) ? matmul(back.saved(0).transpose(-1, -2), back.grad()) : Tensor()};
                });
}

Tensor product_of_rank(const char* op, int rank, const Tensor& a, const Tensor& b) {
  TREADLE_CHECK(a.dim() == rank && b.dim() == rank && (rank != 3 || a.size(0) == b.size(0)),
                "{}: needs two tensors of {} dimensions that match, not {} and {}", op, rank, a.shape(),
                b.shape());
  return product(op, a, b);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) { return product("matmul", a, b); }
Tensor mm(const Tensor& a, const Tensor& b) { return product_of_rank("mm", 2, a, b); }
Tensor bmm(const Tensor& a, const Tensor& b) { return product_of_rank("bmm", 3, a, b); }

Tensor dot(const Tensor& a, const Tensor& b) {
  check_operands("dot", a, b);
  TREADLE_CHECK(a.dim() == 1 && a.shape() == b.shape(), "dot: needs two vectors of one length, not {} and {}",
                a.shape(), b.shape());
  return record("dot", reduce_elements(ReduceOp::sum_products, a, 1, a.dtype(), {b}).alias({}, {}), {a, b},
                {a, b}, [](const Backward& back) {
                  return Gradients{back.needs(0) ? back.grad() * back.saved(1) : Tensor(),
                                   back.needs(1) ? back.grad() * back.saved(0) : Tensor()};
                });
}

Tensor outer(const Tensor& a, const Tensor& b) {
  TREADLE_CHECK(a.dim() == 1 && b.dim() == 1, "outer: needs two vectors, not {} and {}", a.shape(),
                b.shape());
  return a.unsqueeze(1) * b;
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  if (const autograd::Caster cast(autograd::kToHalf, x); cast)
    return linear(cast(x), cast(weight), cast(bias));
  check_operands("linear", x, weight);
  TREADLE_CHECK(x.dim() > 0 && (weight.dim() == 1 || weight.dim() == 2) && x.size(-1) == weight.size(-1),
                "linear: shapes cannot be multiplied: x {} does not match weight {}", x.shape(),
                weight.shape());
  if (bias.defined()) check_operands("linear", x, bias);
  if (weight.dim() == 2 && (!bias.defined() || bias.shape() == Shape{weight.size(0)}))
    return project("linear", x, weight, true, bias);
  const Tensor y = matmul(x, weight.t());
  if (bias.defined()) broadcast_shapes(y.shape(), bias.shape(), "linear");
  return bias.defined() ? y + bias : y;
}

}  // namespace treadle
