#include <treadle/autograd/autocast.hpp>

#include <treadle/core/check.hpp>

namespace treadle {

Autocast::Autocast(Device device, std::optional<DType> dtype)
    : device_(device), before_(autocast_dtype(device)) {
  if (dtype && *dtype != DType::bf16 && *dtype != DType::f16)
    fail<ValueError>("autocast: the dtype must be bf16 or f16, not {}", *dtype);
  autocast_dtype(device) = dtype;
}

Tensor autograd::Caster::operator()(const Tensor& x) const {
  if (!half_ || to_ == CastTo::as_is || !x.defined() || x.device() != device_ || !is_model_dtype(x.dtype()))
    return x;
  return x.to(to_ == CastTo::half ? *half_ : DType::f32);
}

}  // namespace treadle
