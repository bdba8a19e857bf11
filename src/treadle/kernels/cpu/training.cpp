// The passes of training that go a row at a time: activations, rotating heads, the loss and the optimiser.
#include <treadle/kernels/cpu/targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/kernels/cpu/training.cpp"
#include <hwy/foreach_target.h>

#include <treadle/kernels/cpu/functions-inl.hpp>
#include <treadle/kernels/cpu/tiles.hpp>
#include <treadle/kernels/training.hpp>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

template <class T>
T* row_of(const kernels::Buffer& buffer, int64_t row, int64_t width) {
  return static_cast<T*>(buffer.data) + row * width;
}

template <class T, class Formula>
void activate_row(const kernels::ActivationArgs& args, int64_t row) {
  const int64_t width = args.width;
  const bool gated = args.gated;
  const T* x = row_of<T>(args.x, row, args.input_width());
  if (args.grad.data == nullptr) {
    T* out = row_of<T>(args.out, row, width);
    for (int64_t i = 0; i < width; i += kLanes) {
      const Floats y = Formula::value(load(x + i, width - i));
      store((gated ? y * load(x + width + i, width - i) : y).vector, out + i, width - i);
    }
    return;
  }
  const T* grad = row_of<T>(args.grad, row, width);
  T* out = row_of<T>(args.out, row, args.input_width());
  for (int64_t i = 0; i < width; i += kLanes) {
    const Floats input = load(x + i, width - i);
    Floats g = load(grad + i, width - i);
    if (gated) {
      store((g * Formula::value(input)).vector, out + width + i, width - i);
      g = g * load(x + width + i, width - i);
    }
    store(Evaluator<Floats, Formula, 0>()(g, input, input).vector, out + i, width - i);
  }
}

void activate(const kernels::ActivationArgs& args) {
  void (*activate_one)(const kernels::ActivationArgs&, int64_t) = nullptr;
  kernels::visit_training_dtype(args.x.dtype, [&]<class T>(T) HWY_ATTR {
    visit_activation<Floats>(args.activation, [&]<class Formula>(Formula) {
      if constexpr (Evaluator<Floats, Formula, 0>::kExists) activate_one = activate_row<T, Formula>;
    });
  });
  for_each_row(args.rows, args.width, [&](int64_t row) { activate_one(args, row); });
}

/// One head, widened.
struct Head {
  template <class T>
  Head(const T* from, int64_t size) : size(size) {
    convert(from, values, size);
  }

  HWY_INLINE Floats at(int64_t i) const { return load(values + i, size - i); }

  /// Replaces each vector with `formula(i)`.
  HWY_INLINE void set(const auto& formula) {
    for (int64_t i = 0; i < size; i += kLanes) store(formula(i).vector, values + i, size - i);
  }

  float mean_product(const Head& other) const {
    Floats sums(0.0);
    for (int64_t i = 0; i < size; i += kLanes) sums = sums + at(i) * other.at(i);
    return hn::ReduceSum(kFloats, sums.vector) / static_cast<float>(size);
  }

  /// Divides by the root mean square, and returns that factor.
  float standardize(float epsilon) {
    const float factor = 1 / std::sqrt(mean_product(*this) + epsilon);
    set([&](int64_t i) HWY_ATTR { return at(i) * splat(factor); });
    return factor;
  }

  void multiply(const float* weight) {
    set([&](int64_t i) HWY_ATTR { return at(i) * load(weight + i, size - i); });
  }

  void rotate(const float* table, float direction) {
    for (int64_t i = 0, half = size / 2; i < half; i += kLanes) {
      const Floats a = load(values + i, half - i), b = load(values + half + i, half - i);
      const Floats cosine = load(table + i, half - i);
      const Floats sine = Floats(direction) * load(table + half + i, half - i);
      store((a * cosine - b * sine).vector, values + i, half - i);
      store((b * cosine + a * sine).vector, values + half + i, half - i);
    }
  }

  int64_t size;
  float values[kernels::kMaxHeadSize];
};

template <class T>
void turn_row(const kernels::TurnHeadsArgs& args, int64_t row) {
  const int64_t size = args.head_size;
  for (int64_t index = 0; index < args.heads + args.kv_heads; ++index) {
    Head head(row_of<T>(args.qkv, row, args.qkv_width()) + index * size, size);
    if (const float* weight = index < args.heads ? args.norms.query_weight : args.norms.key_weight) {
      head.standardize(args.norms.epsilon);
      head.multiply(weight);
    }
    if (args.rotary_table != nullptr) head.rotate(args.rotary_table + row * size, 1);
    convert(head.values, row_of<T>(args.out, row, args.out_width()) + index * size, size);
  }
}

template <class T>
void turn_row_back(const kernels::TurnHeadsGradientArgs& gradient, int64_t row) {
  const kernels::TurnHeadsArgs& args = gradient.forward;
  const int64_t size = args.head_size;
  if (gradient.weight_grads != nullptr) std::fill_n(gradient.weight_grads + 2 * row * size, 2 * size, 0.0F);
  for (int64_t index = 0; index < args.heads + args.kv_heads; ++index) {
    const bool is_key = index >= args.heads;
    T* place = row_of<T>(args.out, row, args.qkv_width()) + index * size;
    Head grad(place, size);
    if (args.rotary_table != nullptr) grad.rotate(args.rotary_table + row * size, -1);
    if (const float* weight = is_key ? args.norms.key_weight : args.norms.query_weight) {
      Head unit(row_of<T>(args.qkv, row, args.qkv_width()) + index * size, size);
      const float factor = unit.standardize(args.norms.epsilon);
      for (int64_t i = 0; gradient.weight_grads != nullptr && i < size; i += kLanes) {
        float* sums = gradient.weight_grads + (2 * row + is_key) * size + i;
        store((grad.at(i) * unit.at(i) + load(sums, size - i)).vector, sums, size - i);
      }
      grad.multiply(weight);
      const float slope = grad.mean_product(unit);
      grad.set([&](int64_t i) HWY_ATTR { return (grad.at(i) - unit.at(i) * splat(slope)) * splat(factor); });
    }
    convert(grad.values, place, size);
  }
}

void turn_heads(const kernels::TurnHeadsArgs& args) {
  const auto turn = args.qkv.dtype == DType::f32 ? turn_row<float> : turn_row<BFloat16>;
  for_each_row(args.rows, args.out_width(), [&](int64_t row) { turn(args, row); });
}

void turn_heads_back(const kernels::TurnHeadsGradientArgs& args) {
  const auto turn = args.forward.qkv.dtype == DType::f32 ? turn_row_back<float> : turn_row_back<BFloat16>;
  for_each_row(args.forward.rows, args.forward.out_width(), [&](int64_t row) { turn(args, row); });
}

template <class T>
void row_loss(const kernels::LogitLossArgs& args, int64_t row) {
  T* logits = row_of<T>(args.logits, row, args.width);
  const int64_t classes = args.classes, target = args.targets[row];
  const float cap = args.soft_cap;
  if (target < 0) {
    args.losses[row] = 0;
    if (args.writes_gradient) std::fill_n(logits, args.width, T(0.0F));
    return;
  }
  const auto capped = [&](int64_t i) HWY_ATTR {
    const Floats x = load(logits + i, classes - i);
    return cap == 0 ? x : Floats(cap) * tanh(x / Floats(cap));
  };
  const auto masked = [&](int64_t i) HWY_ATTR {
    return HWY_LIKELY(classes - i >= kLanes)
               ? capped(i)
               : select(hn::FirstN(kFloats, classes - i), capped(i), splat(-HUGE_VALF));
  };
  Vector maxima = splat(-HUGE_VALF);
  for (int64_t i = 0; i < classes; i += kLanes) maxima = hn::Max(maxima, masked(i).vector);
  const float largest = hn::ReduceMax(kFloats, maxima);
  Floats sums(0.0);
  for (int64_t i = 0; i < classes; i += kLanes) sums = sums + exp(masked(i) - splat(largest));
  const float total = hn::ReduceSum(kFloats, sums.vector);
  args.losses[row] = largest - hn::GetLane(capped(target).vector) + std::log(total);
  if (!args.writes_gradient) return;

  const Floats share = splat(1 / total), scale = splat(args.scale);
  for (int64_t i = 0; i < classes; i += kLanes) {
    const Floats x = capped(i);
    // A gradient that small would be subnormal, which slows the products that read it.
    Floats grad = exp(hn::Max((x - splat(largest)).vector, splat(-50))) * share;
    if (target >= i && target < i + kLanes)
      grad = select(hn::Iota(kFloats, 0) == splat(static_cast<float>(target - i)), grad - Floats(1), grad);
    if (cap != 0) grad = grad * (Floats(1) - x * x / Floats(cap * cap));
    store((grad * scale).vector, logits + i, classes - i);
  }
  std::fill(logits + classes, logits + args.width, T(0.0F));
}

void logit_loss(const kernels::LogitLossArgs& args) {
  const auto loss = args.logits.dtype == DType::f32 ? row_loss<float> : row_loss<BFloat16>;
  for_each_row(args.rows, args.width, [&](int64_t row) { loss(args, row); });
}

void clipped_update(const kernels::ClippedUpdateArgs& args) {
  const auto update_range = [&](int64_t begin, int64_t end) HWY_ATTR {
    const kernels::UpdateArgs step = args.step;  // a copy that the stores below cannot alias
    auto* parameters = static_cast<float*>(step.parameter);
    auto* grads = static_cast<float*>(const_cast<void*>(step.grad));
    auto* firsts = static_cast<float*>(step.first_moment);
    auto* seconds = static_cast<float*>(step.second_moment);
    const Floats factor = splat(args.clip_factor());
    const bool is_finite = args.is_finite();
    for (int64_t i = begin * kLanes; i < end * kLanes; i += kLanes) {
      const int64_t left = step.count - i;
      const Floats grad = factor * load(grads + i, left);
      store(splat(0), grads + i, left);
      if (!is_finite) continue;
      Floats parameter = load(parameters + i, left), first = load(firsts + i, left),
             second = load(seconds + i, left);
      update_element(step, parameter, grad, first, second);
      store(parameter.vector, parameters + i, left);
      store(first.vector, firsts + i, left);
      store(second.vector, seconds + i, left);
      if (args.rounded != nullptr) store(parameter.vector, args.rounded + i, left);
    }
  };
  parallel_for(ceil_div(args.step.count, kLanes), kGrainElements / kLanes, update_range);
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(activate);
void run(const kernels::ActivationArgs& args) { HWY_DYNAMIC_DISPATCH(activate)(args); }

HWY_EXPORT(turn_heads);
void run(const kernels::TurnHeadsArgs& args) { HWY_DYNAMIC_DISPATCH(turn_heads)(args); }

HWY_EXPORT(turn_heads_back);
void run(const kernels::TurnHeadsGradientArgs& args) { HWY_DYNAMIC_DISPATCH(turn_heads_back)(args); }

HWY_EXPORT(logit_loss);
void run(const kernels::LogitLossArgs& args) { HWY_DYNAMIC_DISPATCH(logit_loss)(args); }

HWY_EXPORT(clipped_update);
void run(const kernels::ClippedUpdateArgs& args) { HWY_DYNAMIC_DISPATCH(clipped_update)(args); }

}  // namespace treadle::cpu
#endif
