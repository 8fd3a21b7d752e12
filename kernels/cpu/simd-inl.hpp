// Loops over vectors of floats, on Highway. A kernel file is compiled once for each instruction set, and so is this
// header, which is why its guard toggles. Lambdas that touch vectors need HWY_ATTR.
#if defined(SNUG_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SNUG_SIMD_INL
#undef SNUG_SIMD_INL
#else
#define SNUG_SIMD_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "base/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }

// A vector's place in an array. Only an array's last one can have fewer than kLanes lanes.
struct Slot {
  int64_t offset;
  int64_t lanes = kLanes;
};

HWY_INLINE Vector load(const float* array, Slot slot, float filler = 0) {
  if (slot.lanes == kLanes) return hn::LoadU(kFloats, array + slot.offset);
  float padded[kLanes];
  std::fill_n(padded, kLanes, filler);
  std::copy_n(array + slot.offset, slot.lanes, padded);
  return hn::LoadU(kFloats, padded);
}

// Unsigned integers of 8 or 16 bits, one in each lane.
template <class Narrow>
HWY_INLINE auto load_words(const Narrow* array, Slot slot) {
  const hn::RebindToUnsigned<Floats> words;
  const hn::Rebind<Narrow, Floats> narrow;
  if (slot.lanes == kLanes) return hn::PromoteTo(words, hn::LoadU(narrow, array + slot.offset));
  Narrow padded[kLanes] = {};
  std::copy_n(array + slot.offset, slot.lanes, padded);
  return hn::PromoteTo(words, hn::LoadU(narrow, padded));
}

HWY_INLINE Vector load(const Bf16* array, Slot slot) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(load_words(reinterpret_cast<const uint16_t*>(array), slot)));
}

template <class Tag>
HWY_INLINE void store(Tag tag, hn::Vec<Tag> value, hn::TFromD<Tag>* array, Slot slot) {
  if (slot.lanes == kLanes) return hn::StoreU(value, tag, array + slot.offset);
  hn::TFromD<Tag> padded[kLanes];
  hn::StoreU(value, tag, padded);
  std::copy_n(padded, slot.lanes, array + slot.offset);
}

HWY_INLINE void store(Vector value, float* array, Slot slot) { store(kFloats, value, array, slot); }

// to_bf16 on every lane.
HWY_INLINE void store(Vector value, Bf16* array, Slot slot) {
  const hn::RebindToUnsigned<Floats> words;
  const hn::RebindToSigned<Floats> integers;
  const hn::Rebind<uint16_t, Floats> halves;
  const Vector quiet_nan = hn::BitCast(kFloats, hn::Set(words, 0x7fc00000));
  const auto bits = hn::BitCast(words, hn::IfThenElse(hn::IsNaN(value), quiet_nan, value));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto upper = hn::ShiftRight<16>(bits + hn::Set(words, 0x7fff) + odd);
  store(halves, hn::DemoteTo(halves, hn::BitCast(integers, upper)), &array->bits, slot);
}

// Calls body(slot) over [begin, end). The tail goes through the same instructions as the rest, so it gets the same
// bits.
template <class Body>
HWY_INLINE HWY_FLATTEN void for_each_slot(int64_t begin, int64_t end, Body body) {
  for (; begin + kLanes <= end; begin += kLanes) body(Slot{begin});
  if (begin < end) body(Slot{begin, (end - begin) % kLanes});
}

// The sum of term(slot) over [0, count): short runs in fp32, and the runs in double. Lanes past the end are left out.
template <class Term>
HWY_INLINE HWY_FLATTEN double sum_slots(int64_t count, Term term) {
  constexpr int64_t kRun = 16 * kLanes;
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kRun) {
    Vector run = splat(0);
    for_each_slot(begin, std::min(begin + kRun, count), [&](Slot slot) HWY_ATTR {
      run = run + hn::IfThenElseZero(hn::FirstN(kFloats, slot.lanes), term(slot));
    });
    total += hn::GetLane(hn::SumOfLanes(kFloats, run));
  }
  return total;
}

template <class Term>
HWY_INLINE float mean_of(int64_t width, Term term) {
  return static_cast<float>(sum_slots(width, term) / static_cast<double>(width));
}

// e^x for x up to about 0, within one ulp; NaN stays NaN. Below e^-50 it is 0: that cannot change a sum that includes a
// 1, and denormals would slow down the matmuls that follow a softmax.
HWY_INLINE Vector exp_or_zero(Vector x) {
  // e^x = 2^n e^r, with n = round(x / ln 2). Adding 1.5 * 2^23 rounds, and leaves 2^n's exponent in the lowest bits.
  const Vector rounder = splat(0x1.8p23f + 127);
  const Vector shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Vector n = shifted - rounder;
  constexpr float kLn2Head = 0x1.63p-1f;  // so few bits that n * kLn2Head is exact
  const Vector r = hn::NegMulAdd(n, splat(std::numbers::ln2 - kLn2Head), hn::NegMulAdd(n, splat(kLn2Head), x));
  Vector series = splat(1.0f / 5040);
#pragma GCC unroll 8
  for (const float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = hn::MulAdd(series, r, splat(term));
  }
  const Vector power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted)));
  return hn::IfThenZeroElse(x < splat(-50), series * power);
}

struct Sigmoid {
  Vector value, complement;  // sigmoid(x), and 1 - sigmoid(x)
};

// Both come from one exp(-|x|), so neither cancels nor overflows.
HWY_INLINE Sigmoid sigmoid(Vector x) {
  const Vector odds = exp_or_zero(hn::Neg(hn::Abs(x)));
  const Vector larger = splat(1) / (splat(1) + odds);
  const Vector smaller = odds * larger;
  const auto negative = x < splat(0);
  return {hn::IfThenElse(negative, smaller, larger), hn::IfThenElse(negative, larger, smaller)};
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
