// out = x * f, where f is s = sigmoid(gate) or gate * s. Backward: d_x = d_out * f, and d_gate = d_out * x * f'.
// One pass in even shares. Bound by memory bandwidth, like the copies that split and join interleaved heads.
#include "ops/gate.hpp"

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gate.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

void gate_elements(const op::Gate<float>& args, Share share) {
  for_each_slot(share.begin, share.end, [=](Slot slot) HWY_ATTR {
    const Vector gate = load(args.gate, slot), s = sigmoid(gate).value;
    store(load(args.x, slot) * (args.function == OutputGate::silu ? gate * s : s), args.out, slot);
  });
}

void gate_backward_elements(const op::GateBackward<float>& args, Share share) {
  const bool is_silu = args.function == OutputGate::silu;
  for_each_slot(share.begin, share.end, [=](Slot slot) HWY_ATTR {
    const Vector gate = load(args.gate, slot), d_out = load(args.d_out, slot);
    const Sigmoid s = sigmoid(gate);
    const Vector f = is_silu ? gate * s.value : s.value;
    const Vector slope = hn::MulAdd(f, s.complement, is_silu ? s.value : splat(0));
    store(d_out * f, args.d_x, slot);
    store(d_out * load(args.x, slot) * slope, args.d_gate, slot);
  });
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {
namespace {

// Calls copy(in_whole, in_part, count) for each run of elements that stay together.
void for_each_run(const Machine& machine, const InterleavedShape& shape, auto* whole, auto* first, auto* second,
                  const auto& copy) {
  const int64_t size = shape.head_size, columns = shape.first_columns() + shape.second_columns();
  for_each_share(split_rows(machine.threads, shape.rows, columns), [&](Share rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t pair = 0; pair < shape.pairs; ++pair) {
        copy(whole + row * columns + 2 * pair * size, first + row * shape.first_columns() + pair * size, size);
        copy(whole + row * columns + (2 * pair + 1) * size, second + row * shape.second_columns() + pair * size, size);
      }
      copy(whole + (row + 1) * columns - shape.rest, first + (row + 1) * shape.first_columns() - shape.rest,
           shape.rest);
    }
  });
}

}  // namespace

HWY_EXPORT(gate_elements);
HWY_EXPORT(gate_backward_elements);

template <>
void run(Context& context, const op::Gate<float>& args) {
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    HWY_DYNAMIC_DISPATCH(gate_elements)(args, share);
  });
}

template <>
void run(Context& context, const op::GateBackward<float>& args) {
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    HWY_DYNAMIC_DISPATCH(gate_backward_elements)(args, share);
  });
}

template <>
void run(Context& context, const op::Deinterleave<float>& args) {
  for_each_run(context.machine, args.shape, args.whole, args.first, args.second,
               [](const float* whole, float* part, int64_t count) { std::copy_n(whole, count, part); });
}

template <>
void run(Context& context, const op::Interleave<float>& args) {
  for_each_run(context.machine, args.shape, args.whole, args.first, args.second,
               [](float* whole, const float* part, int64_t count) { std::copy_n(part, count, whole); });
}

}  // namespace snug::cpu
#endif
