// AdamW on the compact state of base/compact.hpp, and the rounding of its gradients. One pass in even shares. An
// element's random bits come from its index, so a range may be cut anywhere. The update moves 10 bytes an element, and
// takes some 50 vector instructions, among them a root and two divisions.
#include "base/compact.hpp"

#include "kernels/cpu/clipping.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/optimizer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/compact.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

inline constexpr hn::RebindToUnsigned<Floats> kWords;
using Words = hn::Vec<hn::RebindToUnsigned<Floats>>;

HWY_INLINE Words word(uint32_t value) { return hn::Set(kWords, value); }
HWY_INLINE Words bits_of(Vector x) { return hn::BitCast(kWords, x); }

HWY_INLINE Words hash(Words x) {
  x = hn::Xor(x, hn::ShiftRight<16>(x)) * word(kHashFirst);
  x = hn::Xor(x, hn::ShiftRight<15>(x)) * word(kHashSecond);
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

HWY_INLINE Words indices(Slot slot, uint32_t first) {
  return hn::Iota(kWords, 0) + word(first + static_cast<uint32_t>(slot.offset));
}

template <class Narrow>
HWY_INLINE void store_narrow(Words values, Narrow* array, Slot slot) {
  const hn::Rebind<Narrow, Floats> narrow;
  store(narrow, hn::DemoteTo(narrow, hn::BitCast(hn::RebindToSigned<Floats>(), values)), array, slot);
}

// The sum could carry a NaN's bits over into a number.
HWY_INLINE void store_stochastically(Vector x, Words random, Bf16* array, Slot slot) {
  const Vector raised = hn::BitCast(kFloats, bits_of(x) + hn::And(random, word(0xffff)));
  store_narrow(hn::ShiftRight<16>(bits_of(hn::IfThenElse(hn::IsNaN(x), splat(NAN), raised))), &array->bits, slot);
}

template <class Code>
HWY_INLINE Words to_code(Vector floored, Words random) {
  const Words above = bits_of(floored) - bits_of(splat(Code::kFloor));
  return hn::Min(hn::ShiftRight<Code::kCutBits>(above + hn::ShiftRight<32 - Code::kCutBits>(random)),
                 word(Code::kMost));
}

template <class Code>
HWY_INLINE Vector from_code(Words code) {
  return hn::BitCast(kFloats, hn::ShiftLeft<Code::kCutBits>(code) + bits_of(splat(Code::kFloor)));
}

void round_gradient_range(const op::RoundGradient<float>& args, Share share) {
  for_each_slot(share.begin, share.end, [args](Slot slot) HWY_ATTR {
    const Vector x = load(args.from, slot);
    store_stochastically(x, hash(indices(slot, 0) + bits_of(x)), args.to, slot);
  });
}

void compact_adamw_range(const op::CompactAdamW<float>& args, int64_t begin, int64_t end, double weight_decay) {
  const AdamWSettings& settings = args.settings;
  const double lr = args.scalars->lr;
  const Vector clip = splat(clip_factor(*args.totals, settings.clip));
  const Vector first_rate = splat(1 - settings.beta1);
  const Vector second_rate = splat(1 - settings.beta2);
  const Vector beta2 = splat(settings.beta2);
  const Vector epsilon = splat(settings.epsilon);
  const Vector kept = splat(1 - lr * weight_decay);
  const Vector step = splat(lr / args.scalars->first_correction);
  const Vector unbias = splat(1 / std::sqrt(static_cast<double>(args.scalars->second_correction)));
  const uint32_t key = args.scalars->rounding_key + args.first;
  auto* ratios = reinterpret_cast<uint8_t*>(args.first_moment);
  auto* roots = reinterpret_cast<uint8_t*>(args.second_moment);

  for_each_slot(begin, end, [&, args](Slot slot) HWY_ATTR {
    const Words old_ratio = load_words(ratios, slot);
    const Vector old_divisor = from_code<RootCode>(load_words(roots, slot));
    const Vector old_root = old_divisor - splat(RootCode::kFloor);
    const Vector old_size = from_code<RatioCode>(hn::And(old_ratio, word(RatioCode::kMost))) - splat(RatioCode::kFloor);
    const Vector old_first =
        hn::CopySignToAbs(old_size * old_divisor, hn::BitCast(kFloats, hn::ShiftLeft<24>(old_ratio)));

    const Vector gradient = load(args.gradient, slot) * clip;
    const Vector first = hn::MulAdd(first_rate, gradient - old_first, old_first);
    const Vector root = hn::Sqrt(hn::MulAdd(second_rate * gradient, gradient, beta2 * old_root * old_root));
    const Vector direction = first / hn::MulAdd(root, unbias, epsilon);
    const Vector weight = hn::NegMulAdd(step, direction, load(args.weights, slot) * kept);

    const Words random = hash(indices(slot, key));
    const Words root_code = to_code<RootCode>(root + splat(RootCode::kFloor), random * word(kHashAgain));
    const Vector size = hn::Abs(first) / from_code<RootCode>(root_code);
    const Words sign = hn::ShiftLeft<7>(hn::ShiftRight<31>(bits_of(first)));
    store_stochastically(weight, random, args.weights, slot);
    store_narrow(hn::Or(sign, to_code<RatioCode>(size + splat(RatioCode::kFloor), random)), ratios, slot);
    store_narrow(root_code, roots, slot);
  });
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(round_gradient_range);
HWY_EXPORT(compact_adamw_range);

template <>
void run(Context& context, const op::RoundGradient<float>& args) {
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    HWY_DYNAMIC_DISPATCH(round_gradient_range)(args, share);
  });
}

template <>
void run(Context& context, const op::CompactAdamW<float>& args) {
  if (!is_finite(*args.totals)) return;
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    const int64_t decay_end = std::clamp(args.decayed, share.begin, share.end);
    HWY_DYNAMIC_DISPATCH(compact_adamw_range)(args, share.begin, decay_end, args.settings.weight_decay);
    HWY_DYNAMIC_DISPATCH(compact_adamw_range)(args, decay_end, share.end, 0.0);
  });
}

}  // namespace snug::cpu
#endif
