// Gradients on tensors, and what treadle.autograd is written on.
#include <nanobind/stl/map.h>

#include <treadle/autograd/autocast.hpp>
#include <treadle/autograd/backward.hpp>
#include <treadle/autograd/graph.hpp>
#include <treadle/autograd/inspect.hpp>
#include <treadle/autograd/record.hpp>
#include <treadle/core/check.hpp>
#include <treadle/ops/debug.hpp>
#include <treadle/ops/reshape_in_place.hpp>

#include "binder.hpp"
#include "hooks.hpp"

namespace treadle::python {
namespace {

using Tensors = std::vector<Tensor>;
using MaybeTensor = nb::typed<nb::object, std::optional<Tensor>>;
using MaybeTensors = std::vector<std::optional<Tensor>>;

struct GradFn {
  std::string name;
};

struct RemovableHandle {
  std::function<void()> remove;
};

/// Whichever observer of backward passes is not in place at the moment.
struct Observer {
  decltype(autograd::observer) other;
};

/// A Python function that the graph can keep, call and drop on any thread.
template <class Result>
struct Callback {
  Result operator()(const auto&... args) const {
    const nb::gil_scoped_acquire gil;
    Result result;
    if (!nb::try_cast((*function)(args...), result)) throw nb::type_error(complaint);
    return result;
  }

  std::shared_ptr<nb::object> function;
  const char* complaint;
};

template <class Result>
Callback<Result> callback(nb::handle function, const char* complaint) {
  return {share(function), complaint};
}

Tensors undefined_for_none(const MaybeTensors& tensors) {
  Tensors all;
  all.reserve(tensors.size());
  for (const std::optional<Tensor>& tensor : tensors) all.push_back(tensor.value_or(Tensor()));
  return all;
}

/// Gives the value of retain_graph.
bool check_graph_options(std::optional<bool> retain_graph, bool create_graph) {
  TREADLE_CHECK(!create_graph, "create_graph=True is not supported: Treadle has no second derivatives");
  return retain_graph.value_or(false);
}

void bind_tensor_methods(const Binder& bind) {
  bind.property(
      "requires_grad", [](const Tensor& x) { return x.requires_grad(); },
      [](const Tensor& x, bool wanted) { x.requires_grad_(wanted); });
  bind.property(
      "grad", [](const Tensor& x) -> MaybeTensor { return wrap(x.grad()); },
      [](const Tensor& x, const std::optional<Tensor>& grad) { x.set_grad(grad.value_or(Tensor())); });
  bind.property(
      "data", [](const Tensor& x) { return x.detach(); },
      [](const Tensor& x, const Tensor& data) { x.set_data(data); });
  bind.property("is_leaf", [](const Tensor& x) { return x.is_leaf(); });
  bind.property("grad_fn", [](const Tensor& x) {
    const std::optional<std::string> name = autograd::grad_fn_name(x);
    return name ? std::optional(GradFn{*name}) : std::nullopt;
  });

  bind.op("detach", [](const Tensor& x) { return x.detach(); });
  bind.method("detach_", [](const Tensor& x) { return detach_(x); });
  bind.method(
      "requires_grad_", [](const Tensor& x, bool wanted) { return x.requires_grad_(wanted); },
      "requires_grad"_a = true);
  bind.method("retain_grad", [](const Tensor& x) { x.retain_grad(); });
  bind.method(
      "backward",
      [](const Tensor& x, const Tensor& gradient, std::optional<bool> retain_graph, bool create_graph) {
        x.backward(gradient, check_graph_options(retain_graph, create_graph));
      },
      "gradient"_a = nb::none(), "retain_graph"_a = nb::none(), "create_graph"_a = false);
  bind.method(
      "register_hook",
      [](const Tensor& x, const nb::callable& hook) {
        return RemovableHandle{
            x.register_hook(callback<Tensor>(hook, "a hook must return a tensor or None"))};
      },
      "hook"_a);
}

void bind_classes(nb::module_& module) {
  nb::class_<GradFn>(module, "GradFn", "The op that made a tensor.")
      .def("name", [](const GradFn& self) { return self.name; })
      .def("__repr__", [](const GradFn& self) { return fmt::format("<{}>", self.name); });
  nb::class_<RemovableHandle>(module, "RemovableHandle")
      .def("remove", [](const RemovableHandle& self) { self.remove(); })
      .def("__enter__", [](nb::typed<nb::handle, RemovableHandle> self) { return self; })
      .def("__exit__", [](const RemovableHandle& self, const nb::args&) { self.remove(); });
  nb::class_<Observer>(module, "Observer")
      .def("__init__",
           [](Observer* self, const nb::callable& function) {
             new (self)
                 Observer{[shared = share(function)](std::string_view op, std::span<const Tensor> grads) {
                   const nb::gil_scoped_acquire gil;
                   (*shared)(op, Tensors(grads.begin(), grads.end()));
                 }};
           })
      .def("swap", [](Observer& self) { std::swap(self.other, autograd::observer); });
}

/// `backward` takes the outputs' gradients and the saved tensors, and gives a gradient or None for each
/// input.
void record_function(std::string name, const Tensors& outputs, const Tensors& inputs,
                     const MaybeTensors& saved, const nb::callable& backward) {
  const auto call =
      callback<MaybeTensors>(backward, "backward must return a tensor or None for each argument");
  record_outputs(std::move(name), outputs, inputs, undefined_for_none(saved), [call](const Backward& pass) {
    Tensors grads(pass.output_count());
    for (size_t i = 0; i < grads.size(); ++i) grads[i] = pass.grad(i);
    Tensors kept(pass.saved_count());
    for (size_t i = 0; i < kept.size(); ++i) kept[i] = pass.saved(i);
    return undefined_for_none(call(grads, kept));
  });
}

}  // namespace

int visit_hooks(const Tensor& tensor, visitproc visit, void* arg) {
  // Modules and optimisers share a parameter, but they hold its Python object too.
  const TensorImpl& impl = tensor.impl();
  if (!impl.history || (tensor.handle().use_count() > 1 && !impl.is_parameter)) return 0;
  const auto& [node, output] = impl.history->edge;
  if (node.use_count() != 1 || !node->outputs[output].hooks) return 0;  // a graph may still call them
  for (const auto& [key, hook] : *node->outputs[output].hooks) {
    if (const auto* python = hook.target<Callback<Tensor>>()) Py_VISIT(python->function->ptr());
  }
  return 0;
}

void bind_autograd(nb::module_& module, const Binder& bind) {
  bind_classes(module);
  bind_tensor_methods(bind);

  module.def("is_grad_enabled", [] { return autograd::grad_enabled; });
  module.def("is_anomaly_enabled", [] { return autograd::anomaly_enabled; });
  module.def("exchange_grad_enabled",
             [](bool value) { return std::exchange(autograd::grad_enabled, value); });
  module.def(
      "exchange_autocast",
      [](Device device, std::optional<DType> dtype) { return std::exchange(autocast_dtype(device), dtype); },
      nb::arg("device"), nb::arg("dtype").none());
  module.def("exchange_anomaly_enabled",
             [](bool value) { return std::exchange(autograd::anomaly_enabled, value); });

  module.def("backward", [](const Tensors& roots, const MaybeTensors& gradients,
                            std::optional<bool> retain_graph, bool create_graph) {
    autograd::backward(roots, undefined_for_none(gradients), check_graph_options(retain_graph, create_graph));
  });
  module.def("grad", [](const Tensors& roots, const Tensors& inputs, const MaybeTensors& gradients,
                        std::optional<bool> retain_graph, bool create_graph, bool allow_unused) {
    return as_tuple(autograd::grad(roots, inputs, undefined_for_none(gradients),
                                   check_graph_options(retain_graph, create_graph), allow_unused));
  });
  module.def("record", record_function);
  module.def("gradcheck",
             [](const nb::callable& function, const Tensors& inputs, double eps, double atol, double rtol) {
               gradcheck(callback<Tensors>(function, "gradcheck: the function must return tensors"), inputs,
                         {eps, atol, rtol});
             });
  module.def("to_dot", autograd::to_dot, "root"_a, "names"_a = nb::dict(),
             "The graph behind `root` in Graphviz's DOT language. Leaves found in `names` are labelled.");
}

}  // namespace treadle::python
