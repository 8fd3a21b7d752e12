// out = f * up * scale, where f = gate s is SiLU, with s = sigmoid(gate), or GELU (gelu-inl.hpp). Backward, with
// d = d_out * scale: d_gate = d * up * f';  d_up = d * f;  d_scale = the row's sum of d_out * f * up.
// A thread takes whole rows, in one pass. Bound by memory bandwidth, at 12 bytes an output forward and 20 backward.
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/maximum.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/elementwise.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/swiglu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/gelu-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

template <GateFunction kFunction>
void gate_rows(const op::SwiGlu<float>& args, Share rows) {
  const int64_t columns = args.shape.columns;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = args.x + 2 * row * columns;
    float* out = args.out + row * columns;
    const float scale = args.scales != nullptr ? args.scales[row] : 1;
    for_each_slot(0, columns, [=](Slot slot) HWY_ATTR {
      const Vector gate = load(x, slot);
      const Sigmoid s = kFunction == GateFunction::gelu ? gelu_sigmoid(gate) : sigmoid(gate);
      store(gate * s.value * load(x + columns, slot) * splat(scale), out, slot);
    });
  }
}

template <GateFunction kFunction>
void gate_backward_rows(const op::SwiGluBackward<float>& args, Share rows) {
  const int64_t columns = args.shape.columns;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const float* x = args.x + 2 * row * columns;
    const float* d_out = args.d_out + row * columns;
    float* d_x = args.d_x + 2 * row * columns;
    const float scale = args.scales != nullptr ? args.scales[row] : 1;
    const double d_scale = sum_slots(columns, [=](Slot slot) HWY_ATTR {
      const Vector gate = load(x, slot);
      const Vector d = load(d_out, slot);
      const Vector d_f = d * load(x + columns, slot);
      const Sigmoid s = kFunction == GateFunction::gelu ? gelu_sigmoid(gate) : sigmoid(gate);
      const Vector f = gate * s.value;
      const Vector slope = kFunction == GateFunction::gelu ? gelu_slope(gate, s) : hn::MulAdd(f, s.complement, s.value);
      store(d_f * slope * splat(scale), d_x, slot);
      store(d * f * splat(scale), d_x + columns, slot);
      return d_f * f;
    });
    if (args.d_scales != nullptr) args.d_scales[row] = static_cast<float>(d_scale);
  }
}

void swiglu_rows(const op::SwiGlu<float>& args, Share rows) {
  if (args.function == GateFunction::gelu) return gate_rows<GateFunction::gelu>(args, rows);
  gate_rows<GateFunction::silu>(args, rows);
}

void swiglu_backward_rows(const op::SwiGluBackward<float>& args, Share rows) {
  if (args.function == GateFunction::gelu) return gate_backward_rows<GateFunction::gelu>(args, rows);
  gate_backward_rows<GateFunction::silu>(args, rows);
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
