#include <treadle/ops/training/linear.hpp>

#include <treadle/kernels/training.hpp>
#include <treadle/ops/ops.hpp>
#include <treadle/ops/training/products.hpp>
#include <treadle/tensor/compute.hpp>

namespace treadle {
namespace {

using detail::product_plus;

/// Whether an op must be recorded for the sake of its weight, which the graph does not know.
bool is_learning(const TrainingWeight& weight) { return autograd::grad_enabled && weight.gradient.defined(); }

Tensor sum_of_rows(const Tensor& x) { return reduce_elements(ReduceOp::sum, x, 1U, DType::f32).view({-1}); }

/// x weightᵀ + bias + addend, and with an adapter, + (x aᵀ) bᵀ.
Tensor affine(const Tensor& x, const TrainingWeight& weight, const Tensor& bias, const Tensor& addend) {
  Tensor a, b, low;
  if (const Adapter& adapter = weight.adapter; adapter.a.defined()) {
    a = adapter.a.to(weight.compute);
    b = (adapter.b.unsqueeze(1) * adapter.selector).flatten(1).to(weight.compute);
    low = product_plus(x, a);
  }
  Tensor y =
      product_plus(x, weight.values(), bias, low.defined() ? product_plus(low, b, {}, addend) : addend);
  if (!is_learning(weight) && !tracks_gradient({x, bias, addend, a, b})) return y;

  const Tensor inputs[] = {x, bias, addend, a, b};
  const Tensor saved[] = {weight.gradient.defined() || a.defined() ? x : Tensor(), a, b, low};
  record_outputs("linear", {&y, 1}, inputs, saved, [&weight](const Backward& back) {
    const Tensor grad = dense_as(back.grad(), weight.compute);
    Gradients grads = {{}, back.needs(1) ? sum_of_rows(grad) : Tensor(), grad, {}, {}};
    if (back.needs(3)) {
      const Tensor of_low = product_plus(grad, back.saved(2).t());
      grads[4] = product_plus(grad.t(), back.saved(3).t());
      grads[3] = product_plus(of_low.t(), back.saved(0).t());
      if (back.needs(0)) grads[0] = product_plus(of_low, back.saved(1).t());
    }
    if (weight.gradient.defined()) weight.accumulate_gradient(grad, back.saved(0));
    if (weight.on_gradient) weight.on_gradient();
    if (back.needs(0)) grads[0] = product_plus(grad, weight.values().t(), {}, grads[0]);
    return grads;
  });
  return y;
}

/// `bias`, if given, has been added to x outside the graph. It gets its gradient here, where the GPU's kernel
/// can sum it on the way.
Tensor activate(const Tensor& x, const Tensor& bias, Activation activation, bool gated) {
  const int64_t width = x.size(1) / (gated ? 2 : 1);
  const auto run = [=](const Tensor& input, const Tensor& grad, const Tensor& sums) {
    Tensor out =
        Tensor::empty({input.size(0), grad.defined() ? input.size(1) : width}, input.dtype(), input.device());
    kernels::launch(input.device(),
                    kernels::ActivationArgs{buffer_of(input), buffer_of(grad), buffer_of(out), input.size(0),
                                            width, activation, gated, data_or_null<float>(sums)});
    return out;
  };
  return record("activation", run(x, {}, {}), {x, bias}, {x}, [=](const Backward& b) {
    const Tensor input = b.saved(0);
    Tensor sums;
    if (b.needs(1) && !gated && input.device() == Device::cuda)
      sums = Tensor::empty({ceil_div(input.size(0), kernels::ActivationArgs::kSummedRows), width}, DType::f32,
                           Device::cuda);
    const Tensor grad = run(input, b.grad().contiguous(), sums);
    return Gradients{grad, b.needs(1) ? sum_of_rows(sums.defined() ? sums : grad) : Tensor()};
  });
}

void add_rows(const Tensor& table, const Tensor& indices, const Tensor& rows) {
  if (table.device() == Device::cpu) {
    index_add_(table, 0, indices, rows.to(DType::f32));
    return;
  }
  const auto [sorted, order] = sort(indices);
  cuda::run(kernels::AddRowsArgs{table.data<float>(), buffer_of(rows), rows.size(0), rows.size(1),
                                 sorted.data<int32_t>(), order.data<int64_t>()});
}

}  // namespace

void TrainingWeight::accumulate_gradient(const Tensor& of_output, const Tensor& input) const {
  detail::accumulate_product(gradient, of_output.t(), input.t());
}

Tensor normalize(const Tensor& x, const Norm& norm) {
  return norm.centered ? layer_norm(x, {x.size(-1)}, norm.weight, norm.bias, norm.epsilon)
                       : rms_norm(x, {x.size(-1)}, norm.weight, norm.epsilon);
}

Tensor linear(const Tensor& x, const TrainingWeight& weight, const Tensor& bias, const Fusions& fusions) {
  const Tensor input = fusions.norm != nullptr ? normalize(x, *fusions.norm) : x;
  Tensor y;
  if (fusions.activation != Activation::identity) {
    y = activate(affine(input, weight, bias.defined() ? bias.detach() : bias, {}), bias, fusions.activation,
                 fusions.gated);
  } else if (fusions.gated) {
    const std::vector<Tensor> halves = affine(input, weight, bias, {}).chunk(2, 1);
    y = halves[0] * halves[1];
  } else {
    return affine(input, weight, bias, fusions.residual);
  }
  return fusions.residual.defined() ? y + fusions.residual : y;
}

Tensor gather_rows(const TrainingWeight& table, const Tensor& indices, const Tensor& addend) {
  const Tensor rows =
      (table.dense.defined() ? gather_rows(table.dense, indices) : gather_rows(table.quantized, indices))
          .to(table.compute);
  if (is_learning(table)) {
    record_outputs("gather_rows", {&rows, 1}, {}, {&indices, 1}, [&table](const Backward& b) {
      add_rows(table.gradient, b.saved(0), b.grad().contiguous());
      return Gradients{};
    });
  }
  return addend.defined() ? rows + addend : rows;
}

}  // namespace treadle
