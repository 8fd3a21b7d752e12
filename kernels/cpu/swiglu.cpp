// out = gate s * up * scale, with s = sigmoid(gate). Backward, with d = d_out * scale:
// d_gate = d * up * (s + gate s (1 - s));  d_up = d * gate s;  d_scale = the row's sum of d_out * gate s * up.
// A thread takes whole rows, in one pass. Bound by memory bandwidth, at 12 bytes an output forward and 20 backward.
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/maximum.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/elementwise.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/swiglu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

void swiglu_rows(const op::SwiGlu<float>& args, Share rows) {
  const int64_t columns = args.shape.columns;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = args.x + 2 * row * columns;
    float* out = args.out + row * columns;
    const float scale = args.scales != nullptr ? args.scales[row] : 1;
    for_each_slot(0, columns, [=](Slot slot) HWY_ATTR {
      const Vector gate = load(x, slot);
      store(gate * sigmoid(gate).value * load(x + columns, slot) * splat(scale), out, slot);
    });
  }
}

void swiglu_backward_rows(const op::SwiGluBackward<float>& args, Share rows) {
  const int64_t columns = args.shape.columns;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = args.x + 2 * row * columns;
    const float* d_out = args.d_out + row * columns;
    float* d_x = args.d_x + 2 * row * columns;
    const float scale = args.scales != nullptr ? args.scales[row] : 1;
    const double d_scale = sum_slots(columns, [=](Slot slot) HWY_ATTR {
      const Vector gate = load(x, slot);
      const Vector d = load(d_out, slot);
      const Vector d_silu = d * load(x + columns, slot);
      const Sigmoid s = sigmoid(gate);
      const Vector silu = gate * s.value;
      store(d_silu * hn::MulAdd(silu, s.complement, s.value) * splat(scale), d_x, slot);
      store(d * silu * splat(scale), d_x + columns, slot);
      return d_silu * silu;
    });
    if (args.d_scales != nullptr) args.d_scales[row] = static_cast<float>(d_scale);
  }
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(swiglu_rows);
HWY_EXPORT(swiglu_backward_rows);

template <>
void run(Context& context, const op::SwiGlu<float>& args) {
  for_each_share(split_rows(context.machine.threads, args.shape.rows, args.shape.columns), [&](Share rows) {
    HWY_DYNAMIC_DISPATCH(swiglu_rows)(args, rows);
  });
  take_maximum(context, args.out, args.shape.rows * args.shape.columns, args.maximum);
}

template <>
void run(Context& context, const op::SwiGluBackward<float>& args) {
  for_each_share(split_rows(context.machine.threads, args.shape.rows, args.shape.columns), [&](Share rows) {
    HWY_DYNAMIC_DISPATCH(swiglu_backward_rows)(args, rows);
  });
  take_maximum(context, args.d_x, 2 * args.shape.rows * args.shape.columns, args.maximum);
}

}  // namespace snug::cpu
#endif
