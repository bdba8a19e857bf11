#include "binder.hpp"
#include "kernels/call.hpp"
#include "train.hpp"

NB_MODULE(_C, module) {
  using namespace treadle::python;
  nb::set_leak_warnings(false);  // dtypes and the default generator live as long as the process
  module.attr("__version__") = TREADLE_VERSION;

  bind_runtime(module);
  bind_tuples(module);
  bind_dtype_and_device(module);
  const nb::handle tensor_type = bind_tensor_type(module);

  const Binder bind(module.def_submodule("ops"), tensor_type);
  bind_attributes(bind);
  bind_operators(bind, tensor_type);
  bind_lists(bind);
  bind_interchange(bind);
  bind_factories(bind);
  bind_views(bind);
  bind_elementwise(bind);
  bind_reductions(bind);
  bind_indexing(bind);
  bind_functional(Binder(module.def_submodule("functional"), tensor_type));
  nb::module_ autograd = module.def_submodule("autograd");
  bind_autograd(autograd, bind);
  bind_parameter_type(module, tensor_type);  // last, so that it inherits every operator's slot

  bind_kernels(module);
  bind_safetensors(module);
  bind_llm(module);
  bind_train(module);
  nb::module_ nn = module.def_submodule("nn");
  bind_nn(nn);
  nb::module_ optim = module.def_submodule("optim");
  bind_optim(optim);
  nb::module_ data = module.def_submodule("data");
  bind_data(data);
}
