#include <treadle/autograd/recompute.hpp>

#include <treadle/autograd/backward.hpp>
#include <treadle/autograd/record.hpp>

namespace treadle::autograd {

Tensor recompute_in_backward(std::function<Tensor(const Tensor&)> function, const Tensor& x) {
  if (!grad_enabled) return function(x);
  Tensor y = [&] {
    const NoGrad no_grad;
    return function(x).detach();
  }();
  record_outputs("recompute_in_backward", {&y, 1}, {&x, 1}, {&x, 1},
                 [function = std::move(function)](const Backward& b) {
                   const EnableGrad enabled;
                   const Tensor input = b.saved(0).detach().requires_grad_(b.needs(0));
                   if (const Tensor again = function(input); again.requires_grad()) again.backward(b.grad());
                   return Gradients{input.grad()};
                 });
  return y;
}

}  // namespace treadle::autograd
