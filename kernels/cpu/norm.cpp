// out = n * weight + bias, with n = (x - mean) * rstd. The variance is summed around the mean, never as
// E[x^2] - E[x]^2. Backward, with g = d_out * weight: d_x = (g - mean(g) - n * mean(g * n)) * rstd + d_residual.
// RMSNorm has no mean, no mean(g) and no bias. The weight is the stored one plus weight_offset.
// A thread takes whole rows, and a row stays in L1 between its passes. Each thread sums d_weight and d_bias into
// scratch, and those sums are added in order. Bound by memory bandwidth: each tensor passes once.
#include <cmath>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/maximum.hpp"
#include "kernels/cpu/paired_sums.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/norm.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

void norm_rows(const op::Norm<float>& args, Share rows) {
  const int64_t width = args.shape.width;
  const bool centres = args.shape.kind == NormKind::layer;
  const Vector offset = splat(args.shape.weight_offset);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = args.x + row * width;
    if (args.residual != nullptr) {
      add(x, args.residual + row * width, args.sum + row * width, width);
      x = args.sum + row * width;
    }
    // A sum of large values loses their low digits. The mean of x minus that rough mean restores them.
    const float rough = centres ? mean_of(width, [&](Slot slot) HWY_ATTR { return load(x, slot); }) : 0;
    const float rest = centres ? mean_of(width, [&](Slot slot) HWY_ATTR { return load(x, slot) - splat(rough); }) : 0;
    const auto centred = [&](Slot slot) HWY_ATTR { return load(x, slot) - splat(rough) - splat(rest); };
    const float variance = mean_of(width, [&](Slot slot) HWY_ATTR { return centred(slot) * centred(slot); });
    const float rstd = 1 / std::sqrt(variance + args.shape.epsilon);

    float* out = args.out + row * width;
    for_each_slot(0, width, [&](Slot slot) HWY_ATTR {
      const Vector bias = centres ? load(args.bias, slot) : splat(0);
      store(hn::MulAdd(centred(slot) * splat(rstd), load(args.weight, slot) + offset, bias), out, slot);
    });
    args.statistics[2 * row] = rough + rest;
    args.statistics[2 * row + 1] = rstd;
  }
}

void norm_backward_rows(const op::NormBackward<float>& args, Share rows, float* d_weight, float* d_bias) {
  const int64_t width = args.shape.width;
  const bool centres = args.shape.kind == NormKind::layer;
  const Vector offset = splat(args.shape.weight_offset);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t start = row * width;
    const Vector mean = splat(args.statistics[2 * row]);
    const Vector rstd = splat(args.statistics[2 * row + 1]);
    const auto normed = [&](Slot slot) HWY_ATTR { return (load(args.x + start, slot) - mean) * rstd; };
    const auto d_normed = [&](Slot slot)
                              HWY_ATTR { return load(args.d_out + start, slot) * (load(args.weight, slot) + offset); };
    const Vector mean_g = splat(centres ? mean_of(width, d_normed) : 0);
    const Vector mean_g_n = splat(mean_of(width, [&](Slot slot) HWY_ATTR { return d_normed(slot) * normed(slot); }));

    for_each_slot(0, width, [&](Slot slot) HWY_ATTR {
      const Vector n = normed(slot);
      const Vector d_out = load(args.d_out + start, slot);
      const Vector d_residual = args.d_residual != nullptr ? load(args.d_residual + start, slot) : splat(0);
      store(hn::MulAdd(hn::NegMulAdd(n, mean_g_n, d_normed(slot) - mean_g), rstd, d_residual), args.d_x + start, slot);
      if (d_weight != nullptr) store(hn::MulAdd(d_out, n, load(d_weight, slot)), d_weight, slot);
      if (d_bias != nullptr) store(d_out + load(d_bias, slot), d_bias, slot);
    });
  }
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(norm_rows);
HWY_EXPORT(norm_backward_rows);

template <>
void run(Context& context, const op::Norm<float>& args) {
  for_each_share(split_rows(context.machine.threads, args.shape.rows, args.shape.width), [&](Share rows) {
    HWY_DYNAMIC_DISPATCH(norm_rows)(args, rows);
  });
  take_maximum(context, args.out, args.shape.rows * args.shape.width, args.maximum);
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::NormBackward<>& args) {
  return paired_sums_scratch(machine.threads, args.shape.width);
}

template <>
void run(Context& context, const op::NormBackward<float>& args) {
  const Split split = split_rows(context.machine.threads, args.shape.rows, args.shape.width);
  const PairedSums sums{args.d_weight, args.d_bias, args.shape.width, args.scratch};
  sum_over_shares(split, sums, [&](Share rows, float* d_weight, float* d_bias) {
    HWY_DYNAMIC_DISPATCH(norm_backward_rows)(args, rows, d_weight, d_bias);
  });
  take_maximum(context, args.d_x, args.shape.rows * args.shape.width, args.maximum);
}

}  // namespace snug::cpu
#endif
