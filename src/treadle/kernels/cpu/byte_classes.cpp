#include <treadle/kernels/cpu/targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "treadle/kernels/cpu/byte_classes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <treadle/kernels/cpu/byte_classes.hpp>

HWY_BEFORE_NAMESPACE();
namespace treadle::cpu::HWY_NAMESPACE {
namespace {

ByteClasses classes_of_bytes(const char* bytes) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<int8_t, 64> tag;
  ByteClasses classes;
  for (size_t i = 0; i < 64; i += hn::Lanes(tag)) {
    const auto text = hn::LoadU(tag, reinterpret_cast<const int8_t*>(bytes) + i);
    const auto bits = [&](auto mask) HWY_ATTR { return hn::BitsFromMask(tag, mask) << i; };
    const auto within = [&](auto values, int8_t least, int8_t most) HWY_ATTR {
      return bits(hn::And(hn::Gt(values, hn::Set(tag, static_cast<int8_t>(least - 1))),
                          hn::Lt(values, hn::Set(tag, static_cast<int8_t>(most + 1)))));
    };
    classes.letters |= within(hn::Or(text, hn::Set(tag, 0x20)), 'a', 'z');
    classes.digits |= within(text, '0', '9');
    classes.blanks |= bits(hn::Eq(text, hn::Set(tag, ' ')));
    classes.separators |= within(text, '\t', '\r');
    classes.apostrophes |= bits(hn::Eq(text, hn::Set(tag, '\'')));
    classes.beyond_ascii |= bits(hn::IsNegative(text));
  }
  return classes;
}

}  // namespace
}  // namespace treadle::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace treadle::cpu {

HWY_EXPORT(classes_of_bytes);
ByteClasses classify_bytes(const char* bytes) { return HWY_DYNAMIC_DISPATCH(classes_of_bytes)(bytes); }

}  // namespace treadle::cpu
#endif
