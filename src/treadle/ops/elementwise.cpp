#include <treadle/ops/elementwise.hpp>

#include <cfloat>
#include <optional>

#include <treadle/autograd/autocast.hpp>
#include <treadle/core/check.hpp>
#include <treadle/kernels/math/scalar.hpp>
#include <treadle/ops/in_place.hpp>
#include <treadle/ops/reduce.hpp>

namespace treadle {
namespace {

struct OpInfo {
  const char* name;
  Domain domain;
  bool gradient_takes_result;
};

template <class Formula>
constexpr bool kTakesResult = requires { Formula::gradient_from_result(0.0, 0.0); };

#define TREADLE_ROW(name, Functor, domain) \
  {#name, Domain::domain, kTakesResult<scalar::Formulas<double>::Functor>},
constexpr OpInfo kOps[] = {TREADLE_FOR_EACH_MAP_OP(TREADLE_ROW)};
#undef TREADLE_ROW

const Tensor kNone;

DType promoted(std::span<const Operand> inputs) {
  std::optional<DType> by_rank[3];  // tensors with dimensions, tensors without, numbers
  for (const Operand& input : inputs) {
    std::optional<DType>& slot = by_rank[!input.is_tensor() ? 2 : input.tensor().dim() == 0 ? 1 : 0];
    const DType dtype = input.is_tensor() ? input.tensor().dtype() : input.number().dtype();
    slot = slot ? promote_types(*slot, dtype) : dtype;
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : by_rank) {
    if (dtype && (!result || category_of(*dtype) > category_of(*result))) result = dtype;
  }
  return *result;
}

/// An op with its arguments checked.
class Call {
 public:
  Call(MapOp op, std::span<const Operand> inputs)
      : op_(op), given_(inputs), info_(kOps[static_cast<int>(op)]) {
    std::ranges::copy(inputs, inputs_);
    settle_dtype();
    for (const Operand& input : inputs) {
      if (!input.is_tensor()) continue;
      const Tensor& x = input.tensor();
      if (x.device() == Device::cuda) device_ = Device::cuda;
      if (model_ == nullptr) shape_ = x.shape();
      if (x.shape() != shape_) shape_ = broadcast_shapes(shape_, x.shape(), info_.name);
      if (model_ == nullptr || model_->shape() != shape_) model_ = &x;
    }
    for (size_t i = 0; i < inputs.size(); ++i) settle_input(i);
    if (op == MapOp::pow && !inputs_[1].is_tensor()) simplify_power(inputs_[1].number().real());
  }

  const char* name() const { return info_.name; }
  const Shape& shape() const { return shape_; }
  Device device() const { return device_; }
  DType result_dtype() const { return info_.domain == Domain::test ? DType::boolean : dtype_; }
  const Tensor& tensor(size_t i) const {
    return i < given_.size() && given_[i].is_tensor() ? given_[i].tensor() : kNone;
  }

  /// Laid out like the first input of its shape, so that a transposed input is walked in order.
  Tensor allocate() const {
    if (model_ == nullptr || model_->is_contiguous() || model_->shape() != shape_)
      return Tensor::empty(shape_, result_dtype(), device_);
    return Tensor::empty_strided(shape_, dense_strides_like(*model_), result_dtype(), device_);
  }

  void run(const Tensor& out) const { map_elements(op_, out, dtype_, std::span(inputs_, count_)); }

  /// Protects the inputs from a write to `out`.
  void separate_from(const Tensor& out) {
    for (size_t i = 1; i < count_; ++i) {
      if (!inputs_[i].is_tensor() || inputs_[i].tensor().is_same(out) ||
          !may_overlap(out, inputs_[i].tensor()))
        continue;
      inputs_[i] = converted_[i] = copy_of(inputs_[i].tensor(), inputs_[i].tensor().dtype(), device_);
    }
  }

 private:
  void settle_dtype() {
    const bool has_whole_alpha =
        op_ == MapOp::add_scaled && !given_[2].is_tensor() && !is_floating(given_[2].number().dtype());
    dtype_ = promoted(op_ == MapOp::where ? given_.subspan(1) : has_whole_alpha ? given_.first(2) : given_);
    if (info_.domain == Domain::real && !is_floating(dtype_)) dtype_ = DType::f32;
    TREADLE_CHECK(info_.domain != Domain::bits || !is_floating(dtype_), "{}: needs integers or bool, not {}",
                  name(), dtype_);
    const auto is_bool = [](const Operand& x) {
      return (x.is_tensor() ? x.tensor().dtype() : x.number().dtype()) == DType::boolean;
    };
    if (op_ == MapOp::sub || op_ == MapOp::neg) {
      TREADLE_CHECK(std::ranges::none_of(given_, is_bool),
                    "{}: bool is not supported; use logical_xor or logical_not", name());
    }
    TREADLE_CHECK(op_ != MapOp::where || is_bool(given_[0]), "where: the condition must be bool, not {}",
                  promoted(given_.first(1)));
    if (dtype_ != DType::boolean) return;
    if (op_ == MapOp::bitwise_not) op_ = MapOp::logical_not;
    if (op_ == MapOp::square) dtype_ = DType::i64;
  }

  void settle_input(size_t i) {
    Operand& input = inputs_[i];
    if (input.is_tensor() && input.tensor().device() != device_) {
      TREADLE_CHECK(input.tensor().dim() == 0,
                    "{}: expected all tensors to be on the same device, but found cuda and cpu", name());
      input = input.tensor().item();
    }
    // A comparison must see its inputs rounded to their common dtype, which the kernel's arithmetic would
    // skip.
    const bool compares = op_ >= MapOp::eq && op_ <= MapOp::ge;
    if (!compares || (dtype_ != DType::bf16 && dtype_ != DType::f16)) return;
    if (!input.is_tensor()) {
      input = Tensor::full({}, input.number(), dtype_).item();
    } else if (input.tensor().dtype() != dtype_) {
      input = converted_[i] = copy_of(input.tensor(), dtype_, device_);
    }
  }

  void simplify_power(double exponent) {
    TREADLE_CHECK(is_floating(dtype_) || exponent >= 0,
                  "pow: integers cannot be raised to the negative power {}", exponent);
    constexpr std::pair<double, MapOp> kShortcuts[] = {
        {2, MapOp::square}, {0.5, MapOp::sqrt}, {-0.5, MapOp::rsqrt}, {-1, MapOp::reciprocal}};
    for (const auto& [known, op] : kShortcuts) {
      if (exponent == known) std::tie(op_, count_) = std::pair(op, 1);
    }
  }

  MapOp op_;
  std::span<const Operand> given_;
  const OpInfo& info_;
  size_t count_ = given_.size();
  Operand inputs_[3] = {0, 0, 0};
  Tensor converted_[3];
  const Tensor* model_ = nullptr;
  Shape shape_;
  DType dtype_ = DType::f32;
  Device device_ = Device::cpu;
};

/// Bit i is set if some wanted gradient needs input i. Saving no more than that lets the rest be changed in
/// place.
unsigned inputs_to_save(MapOp op, const Call& call) {
  const auto wants = [&](size_t i) { return tracks_gradient({call.tensor(i)}); };
  switch (op) {
    case MapOp::add:
    case MapOp::sub:
    case MapOp::neg: return 0;
    case MapOp::mul: return (wants(0) ? 2 : 0) | (wants(1) ? 1 : 0);
    case MapOp::div: return wants(1) ? 3 : 2;
    case MapOp::where: return 1;
    case MapOp::add_scaled: return (wants(1) ? 4 : 0) | (wants(2) ? 2 : 0);
    default: return kOps[static_cast<int>(op)].gradient_takes_result ? 0 : 7;
  }
}

Tensor gradient_of(MapOp op, int input, const Tensor& g, const Operand (&x)[3], size_t count) {
  switch (op) {
    case MapOp::add: return g;
    case MapOp::sub: return input == 0 ? g : -g;
    case MapOp::neg: return -g;
    case MapOp::mul: return g * x[1 - input];
    case MapOp::div: return input == 0 ? g / x[1] : -g * (x[0] / x[1] / x[1]);
    case MapOp::where: return input == 1 ? where(x[0], g, 0) : where(x[0], 0, g);
    case MapOp::add_scaled: return input == 0 ? g : g * x[3 - input];
    case MapOp::make_finite:
      return input == 2 ? where(isinf(x[0].tensor()), g * sign(x[0].tensor()), 0)
                        : where(input == 0 ? isfinite(x[0].tensor()) : isnan(x[0].tensor()), g, 0);
    case MapOp::lerp:
      return input == 0 ? add_scaled(g, -g, x[2]) : g * (input == 1 ? x[2] : Operand(x[1] - x[0]));
    // At a tie, a bound that is a number takes the whole gradient, and one that is a tensor half.
    case MapOp::clamp_min:
      return x[1].is_tensor() ? gradient_of(MapOp::maximum, input, g, x, 2) : where(gt(x[0], x[1]), g, 0);
    case MapOp::clamp_max:
      return x[1].is_tensor() ? gradient_of(MapOp::minimum, input, g, x, 2) : where(lt(x[0], x[1]), g, 0);
    case MapOp::clamp: {
      if (!x[1].is_tensor() && !x[2].is_tensor()) return where(gt(x[0], x[1]) & lt(x[0], x[2]), g, 0);
      const Tensor raised = maximum(x[0], x[1]);
      const Tensor through = gradient_of(MapOp::minimum, input == 2 ? 1 : 0, g, {raised, x[2], 0}, 2);
      const Tensor grad = input == 2 ? through : gradient_of(MapOp::maximum, input, through, x, 2);
      // Between equal bounds nothing is shared: the side that x is on takes it all.
      const Tensor is_taken = input == 0 ? eq(x[0], x[1]) : input == 1 ? lt(x[0], x[1]) : gt(x[0], x[2]);
      return where(eq(x[1], x[2]), where(is_taken, g, 0), grad);
    }
    default: break;
  }
  if (op == MapOp::pow && !x[1].is_tensor() && x[1].number().real() == 2)
    return gradient_of(MapOp::square, 0, g, x, 1);
  // Laid out like the saved value: the gradient that comes in is often just one element, repeated.
  const bool follows_first = x[0].is_tensor() && x[0].tensor().shape() == g.shape();
  const bool will_be_summed = x[input].is_tensor() && x[input].tensor().shape() != g.shape();
  Tensor out =
      Tensor::empty_strided(g.shape(), dense_strides_like(follows_first ? x[0].tensor() : g),
                            will_be_summed ? kernels::compute_dtype(g.dtype()) : g.dtype(), g.device());
  const Operand operands[] = {g, x[0], x[1]};
  map_elements(op, out, g.dtype(), std::span(operands, 1 + count), input);
  return out;
}

Tensor record_map(MapOp op, const Call& call, std::span<const Operand> inputs, const Tensor& out) {
  const unsigned to_save = inputs_to_save(op, call);
  Tensor saved[3];
  Scalar numbers[3] = {0, 0, 0};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& x = call.tensor(i);
    if (!x.defined() || x.device() != out.device()) {
      numbers[i] = x.defined() ? x.item() : inputs[i].number();
    } else if ((to_save >> i & 1) != 0) {
      saved[i] = x;
    }
  }
  if (kOps[static_cast<int>(op)].gradient_takes_result) saved[0] = out;
  return record(call.name(), out, {call.tensor(0), call.tensor(1), call.tensor(2)},
                {saved[0], saved[1], saved[2]}, [op, numbers, count = inputs.size()](const Backward& b) {
                  const Tensor values[] = {b.saved(0), b.saved(1), b.saved(2)};
                  const auto operand = [&](int i) {
                    return values[i].defined() ? Operand(values[i]) : Operand(numbers[i]);
                  };
                  const Operand x[] = {operand(0), operand(1), operand(2)};
                  Gradients grads(3);
                  for (int i = 0; i < 3; ++i) {
                    if (b.needs(i)) grads[i] = gradient_of(op, i, b.grad(), x, count);
                  }
                  return grads;
                });
}

Tensor apply_to(MapOp op, std::span<const Operand> inputs) {
  const Call call(op, inputs);
  Tensor out = call.allocate();
  call.run(out);
  const bool is_plain =
      !autograd::anomaly_enabled && !tracks_gradient({call.tensor(0), call.tensor(1), call.tensor(2)});
  if (is_plain || !is_floating(out.dtype())) return out;
  return record_map(op, call, inputs, out);
}

/// As `where` wants it: never of a higher category than x, so that the result keeps x's dtype.
template <class Use>
decltype(auto) with_fill_value(const Tensor& x, const Tensor& mask, Operand value, Use use) {
  TREADLE_CHECK(mask.dtype() == DType::boolean, "masked_fill: the mask must be bool, not {}", mask.dtype());
  if (value.is_tensor()) {
    TREADLE_CHECK(value.tensor().dim() == 0, "masked_fill: the value must have no dimensions, not {}",
                  value.tensor().shape());
    return use(value.tensor().to(x.dtype()));
  }
  broadcast_shapes(x.shape(), mask.shape(), "masked_fill");
  return use(is_floating(x.dtype()) ? value.number() : Tensor::full({}, value.number(), x.dtype()).item());
}

}  // namespace

DType result_type(std::initializer_list<Operand> inputs) { return promoted(inputs); }

Tensor apply(MapOp op, std::initializer_list<Operand> inputs) {
  using enum MapOp;
  constexpr MapOp kNeedRange[] = {acos, asin, cosh,       exp,   expm1, log,      log10,  log1p,
                                  log2, pow,  reciprocal, rsqrt, sinh,  softplus, square, tan};
  if (inputs.size() > 2 || std::ranges::find(kNeedRange, op) == std::end(kNeedRange) ||
      !autocast_dtype(Device::cuda))
    return apply_to(op, inputs);

  // Autocast widens their operands, of which there are two at most, on the GPU.
  Tensor kept[2];
  Operand widened[] = {0, 0};
  for (size_t i = 0; const Operand& x : inputs) {
    if (x.is_tensor()) kept[i] = autograd::Caster(autograd::kToF32OnCuda, x.tensor())(x.tensor());
    widened[i] = x.is_tensor() ? Operand(kept[i]) : x;
    ++i;
  }
  return apply_to(op, std::span(widened, inputs.size()));
}

const Tensor& apply_(MapOp op, std::initializer_list<Operand> inputs) {
  const Tensor& target = inputs.begin()->tensor();
  Call call(op, inputs);
  TREADLE_CHECK(call.shape() == target.shape(), "{}_: the result's shape {} does not fit {}", call.name(),
                call.shape(), target.shape());
  TREADLE_CHECK(category_of(call.result_dtype()) <= category_of(target.dtype()),
                "{}_: the result's dtype {} cannot be cast to {}", call.name(), call.result_dtype(),
                target.dtype());
  TREADLE_CHECK(call.device() == target.device(),
                "{}_: expected all tensors to be on the same device, but found cpu and cuda", call.name());
  TREADLE_CHECK(!repeats_elements(target),
                "{}_: cannot write to {} with strides {}, whose elements share memory; clone it first",
                call.name(), target.shape(), target.strides());
  const auto write = [&] {
    call.separate_from(target);
    call.run(target);
    if (autograd::anomaly_enabled)
      autograd::check_result(call.name(), target, {call.tensor(1), call.tensor(2)});
  };
  const auto compute = [&] {
    Tensor kept[3];
    Operand operands[3] = {0, 0, 0};
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_saved = (inputs_to_save(op, call) >> i & 1) != 0 && call.tensor(i).defined();
      operands[i] =
          is_saved ? Operand(kept[i] = detail::apart_from(target, call.tensor(i))) : inputs.begin()[i];
    }
    return apply_to(op, std::span(operands, inputs.size()));
  };
  return detail::write_in_place(call.name(), target, {call.tensor(1), call.tensor(2)}, write, compute);
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, Operand value) {
  return with_fill_value(x, mask, value, [&](Operand fill) { return where(mask, fill, x); });
}

const Tensor& masked_fill_(const Tensor& x, const Tensor& mask, Operand value) {
  TREADLE_CHECK(broadcast_shapes(x.shape(), mask.shape(), "masked_fill_") == x.shape(),
                "masked_fill_: the mask {} does not broadcast to {}", mask.shape(), x.shape());
  const auto write = [&] {
    with_fill_value(x, mask, value, [&](Operand fill) {
      const Operand inputs[] = {mask, fill, x};
      Call call(MapOp::where, inputs);
      may_overlap(x, mask) ? copy_elements(x, apply_to(MapOp::where, inputs))
                           : (call.separate_from(x), call.run(x));
    });
  };
  return detail::write_in_place("masked_fill_", x, {value.is_tensor() ? value.tensor() : kNone}, write,
                                [&] { return masked_fill(x, mask, value); });
}

Tensor nan_to_num(const Tensor& x, double nan) {
  if (!is_floating(x.dtype())) return x.clone();
  const double largest = x.dtype() == DType::f64    ? DBL_MAX
                         : x.dtype() == DType::f32  ? FLT_MAX
                         : x.dtype() == DType::bf16 ? 0x1.FEp127
                                                    : 65504;
  return make_finite(x, nan, largest);
}

Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  TREADLE_CHECK(a.dtype() == b.dtype(), "isclose: {} does not match {}", a.dtype(), b.dtype());
  const NoGrad no_grad;
  const Tensor gap = abs((is_floating(a.dtype()) ? a : a.to(DType::f64)) -
                         (b.dtype() == DType::boolean ? b.to(DType::u8) : b));
  const Tensor close = eq(a, b) | (isfinite(gap) & le(gap, add_scaled(atol, abs(b.to(gap.dtype())), rtol)));
  return equal_nan ? close | (isnan(a) & isnan(b)) : close;
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  return all(isclose(a, b, rtol, atol, equal_nan)).item().integer() != 0;
}

bool equal(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && all(eq(a, b)).item().integer() != 0;
}

}  // namespace treadle
