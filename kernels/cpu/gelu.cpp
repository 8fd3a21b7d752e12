// GELU and its gradient (gelu-inl.hpp).
// One pass in even shares; bound by memory bandwidth, at 8 bytes an element forward and 12 backward.
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/maximum.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/elementwise.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gelu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/gelu-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

void gelu_share(const op::Gelu<float>& args, Share share) {
  for_each_slot(share.begin, share.end, [args](Slot slot) HWY_ATTR {
    const Vector x = load(args.x, slot);
    store(x * gelu_sigmoid(x).value, args.out, slot);
  });
}

void gelu_backward_share(const op::GeluBackward<float>& args, Share share) {
  for_each_slot(share.begin, share.end, [args](Slot slot) HWY_ATTR {
    const Vector x = load(args.x, slot);
    store(load(args.d_out, slot) * gelu_slope(x, gelu_sigmoid(x)), args.d_x, slot);
  });
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(gelu_share);
HWY_EXPORT(gelu_backward_share);

template <>
void run(Context& context, const op::Gelu<float>& args) {
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    HWY_DYNAMIC_DISPATCH(gelu_share)(args, share);
  });
  take_maximum(context, args.out, args.count, args.maximum);
}

template <>
void run(Context& context, const op::GeluBackward<float>& args) {
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    HWY_DYNAMIC_DISPATCH(gelu_backward_share)(args, share);
  });
  take_maximum(context, args.d_x, args.count, args.maximum);
}

}  // namespace snug::cpu
#endif
