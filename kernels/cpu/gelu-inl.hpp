// gelu(x) = x (1 + tanh(u)) / 2 = x s, with u = sqrt(2 / pi) (x + 0.044715 x^3) and s = sigmoid(2 u).
// gelu'(x) = s + x s (1 - s) 2 u'. The guard toggles as that of simd-inl.hpp does.
#if defined(SNUG_GELU_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SNUG_GELU_INL
#undef SNUG_GELU_INL
#else
#define SNUG_GELU_INL
#endif

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

// 2 u = kGeluLinear x + kGeluCubic x^3
inline constexpr float kGeluLinear = 2 * 0.7978845608028654;
inline constexpr float kGeluCubic = 2 * 0.7978845608028654 * 0.044715;

HWY_INLINE Sigmoid gelu_sigmoid(Vector x) {
  return sigmoid(x * hn::MulAdd(x * x, splat(kGeluCubic), splat(kGeluLinear)));
}

// `s` is gelu_sigmoid(x).
HWY_INLINE Vector gelu_slope(Vector x, const Sigmoid& s) {
  const Vector inner_slope = hn::MulAdd(x * x, splat(3 * kGeluCubic), splat(kGeluLinear));
  return hn::MulAdd(x * s.value * s.complement, inner_slope, s.value);
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
