// The gradients' sum of squares, rounding to bf16, SAM's ascent, and AdamW.
// With g the clipped gradient, and c1, c2 the bias corrections:
//   m += (1 - beta1) (g - m);  v = beta2 v + (1 - beta2) g^2;  p = p (1 - lr wd) - lr / c1 * m / (sqrt(v / c2) + eps)
// One pass in even shares. An element's update does not depend on its SIMD lane, so a range may be cut anywhere.
// Bound by memory bandwidth: 4 bytes an element for the squares; 6 to round; 28 for AdamW, and 2 more for a bf16 copy.
#include <cmath>
#include <numeric>

#include "kernels/cpu/clipping.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/elementwise.hpp"
#include "ops/optimizer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/optimizer.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

double sum_squares(const TypedPointer& all, Share share) {
  double sum = 0;
  all.visit([&](const auto* array) HWY_ATTR {
    sum = sum_slots(share.size(),
                    [x = array + share.begin](Slot slot) HWY_ATTR { return load(x, slot) * load(x, slot); });
  });
  return sum;
}

void convert_range(const op::Convert<float>& args, Share share) {
  args.from.visit([&](const auto* from) {
    args.to.visit([&](auto* to) HWY_ATTR {
      for_each_slot(share.begin, share.end, [=](Slot slot) HWY_ATTR { store(load(from, slot), to, slot); });
    });
  });
}

void ascend_range(const op::Ascend<float>& args, Share share) {
  const StepTotals& totals = *args.totals;
  const Vector length = splat(is_finite(totals) ? args.rho / (std::sqrt(totals.grad_squares) + 1e-12) : NAN);
  for_each_slot(share.begin, share.end, [&, args](Slot slot) HWY_ATTR {
    const Vector weight = hn::MulAdd(length, load(args.gradient, slot), load(args.master, slot));
    args.out.dtype == DType::bf16 ? store(weight, args.out.as<Bf16>(), slot)
                                  : store(weight, args.out.as<float>(), slot);
  });
}

void adamw_range(const op::AdamW<float>& args, int64_t begin, int64_t end, double weight_decay) {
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

  for_each_slot(begin, end, [&, args](Slot slot) HWY_ATTR {
    const Vector gradient = load(args.gradient, slot) * clip;
    const Vector old_first = load(args.first_moment, slot);
    const Vector first = hn::MulAdd(first_rate, gradient - old_first, old_first);
    const Vector second = hn::MulAdd(second_rate * gradient, gradient, beta2 * load(args.second_moment, slot));
    const Vector direction = first / hn::MulAdd(hn::Sqrt(second), unbias, epsilon);
    const Vector weight = hn::NegMulAdd(step, direction, load(args.master, slot) * kept);
    store(first, args.first_moment, slot);
    store(second, args.second_moment, slot);
    store(weight, args.master, slot);
    if (args.rounded != nullptr) store(weight, args.rounded, slot);
  });
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(sum_squares);
HWY_EXPORT(convert_range);
HWY_EXPORT(ascend_range);
HWY_EXPORT(adamw_range);

template <>
int64_t scratch_bytes(const Machine& machine, const op::SquareSum<>& /*args*/) {
  return machine.threads * static_cast<int64_t>(sizeof(double));
}

template <>
void run(Context& context, const op::SquareSum<float>& args) {
  auto* partials = reinterpret_cast<double*>(args.scratch);
  const Split split = split_elements(context.machine.threads, args.count);
  for_each_share(split, [&](Share share) { partials[share.index] = HWY_DYNAMIC_DISPATCH(sum_squares)(args.x, share); });
  args.totals->grad_squares += std::accumulate(partials, partials + split.shares(), 0.0);
}

template <>
void run(Context& /*context*/, const op::LatchFailure<float>& args) {
  if (*args.has_failed != 0 || !std::isfinite(args.totals->loss)) args.totals->grad_squares = std::nan("");
  if (!is_finite(*args.totals)) *args.has_failed = 1;
}

template <>
void run(Context& context, const op::Convert<float>& args) {
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    HWY_DYNAMIC_DISPATCH(convert_range)(args, share);
  });
}

template <>
void run(Context& context, const op::Ascend<float>& args) {
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    HWY_DYNAMIC_DISPATCH(ascend_range)(args, share);
  });
}

template <>
void run(Context& context, const op::AdamW<float>& args) {
  if (!is_finite(*args.totals)) return;
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    const int64_t decay_end = std::clamp(args.decayed, share.begin, share.end);
    HWY_DYNAMIC_DISPATCH(adamw_range)(args, share.begin, decay_end, args.settings.weight_decay);
    HWY_DYNAMIC_DISPATCH(adamw_range)(args, decay_end, share.end, 0.0);
  });
}

}  // namespace snug::cpu
#endif
