// Dot products of short vectors, in fp32. The guard toggles, as that of simd-inl.hpp does.
#if defined(SNUG_DOT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SNUG_DOT_INL
#undef SNUG_DOT_INL
#else
#define SNUG_DOT_INL
#endif

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

HWY_INLINE float lane_sum(Vector sums) { return hn::GetLane(hn::SumOfLanes(kFloats, sums)); }

HWY_INLINE float dot(const float* a, const float* b, int64_t count) {
  Vector sums = splat(0);
  for_each_slot(0, count, [&](Slot slot) HWY_ATTR { sums = hn::MulAdd(load(a, slot), load(b, slot), sums); });
  return lane_sum(sums);
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
