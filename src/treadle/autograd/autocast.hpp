// Mixed precision, with PyTorch's meaning: products round their operands to 16 bits, and ops that need the
// range widen theirs to f32. The casts are recorded like any other, so each gradient has its tensor's own
// dtype.
#pragma once

#include <optional>
#include <utility>

#include <treadle/tensor/tensor.hpp>

namespace treadle {

/// The 16-bit dtype that is in force on this thread for a device, if any is.
inline std::optional<DType>& autocast_dtype(Device device) {
  thread_local std::optional<DType> dtypes[2];
  return dtypes[device == Device::cuda];
}

/// Sets that for its own lifetime. No dtype turns autocast off.
class Autocast {
 public:
  explicit Autocast(Device device, std::optional<DType> dtype = DType::bf16);
  ~Autocast() { autocast_dtype(device_) = before_; }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  Device device_;
  std::optional<DType> before_;
};

namespace autograd {

enum class CastTo { as_is, half, f32 };

/// An op's rule for each device.
struct CastRule {
  CastTo on_cpu;
  CastTo on_cuda;
};

inline constexpr CastRule kToHalf = {CastTo::half, CastTo::half};
inline constexpr CastRule kToF32 = {CastTo::f32, CastTo::f32};
inline constexpr CastRule kToF32OnCuda = {CastTo::as_is, CastTo::f32};

/// How an op follows its rule. It is true if autocast is on, and turns it off for the ops that this one is
/// made of:
///
///     if (const Caster cast(kToHalf, a); cast) return mm(cast(a), cast(b));
class Caster {
 public:
  Caster(CastRule rule, const Tensor& first)
      : device_(first.device()),
        to_(device_ == Device::cuda ? rule.on_cuda : rule.on_cpu),
        half_(std::exchange(autocast_dtype(device_), std::nullopt)) {}
  ~Caster() { autocast_dtype(device_) = half_; }
  Caster(const Caster&) = delete;
  Caster& operator=(const Caster&) = delete;

  explicit operator bool() const { return half_.has_value(); }

  /// Leaves alone what is undefined, on another device, f64, or not floating point.
  Tensor operator()(const Tensor& x) const;

 private:
  Device device_;
  CastTo to_;
  std::optional<DType> half_;
};

}  // namespace autograd
}  // namespace treadle
