// logits = hidden * weight^T; a row's loss is log(sum(exp(logits))) - logits[target].
// d_logits = (exp(logits - log_sum_exp) - one_hot(target)) * loss_scale replaces the logits, and then
// d_hidden = d_logits * weight and d_weight += d_logits^T * hidden.
// Between the matmuls a thread takes whole rows, which stay in L2 from the maximum to the sum.
// Bound by the three matmuls, at 6 * rows * width * vocab operations.
#include <cmath>
#include <limits>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/matmul.hpp"
#include "ops/vocab.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vocab.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

float log_sum_exp_of(const float* logits, int64_t vocab) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  Vector largest = splat(kLowest);
  for_each_slot(0, vocab, [&](Slot slot) HWY_ATTR { largest = hn::Max(largest, load(logits, slot, kLowest)); });
  largest = hn::MaxOfLanes(kFloats, largest);
  const double sum = sum_slots(vocab, [&](Slot slot) HWY_ATTR { return exp_or_zero(load(logits, slot) - largest); });
  return static_cast<float>(hn::GetLane(largest) + std::log(sum));
}

void to_scaled_softmax(float* logits, int64_t vocab, float log_sum_exp, float scale) {
  for_each_slot(0, vocab, [=](Slot slot) HWY_ATTR {
    store(exp_or_zero(load(logits, slot) - splat(log_sum_exp)) * splat(scale), logits, slot);
  });
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(log_sum_exp_of);
HWY_EXPORT(to_scaled_softmax);

namespace {

MatmulShape logits_matmul(const VocabShape& shape) {
  return {.m = shape.rows, .n = shape.padded_vocab, .k = shape.width, .b_transposed = true};
}
MatmulShape d_hidden_matmul(const VocabShape& shape) {
  return {.m = shape.rows, .n = shape.width, .k = shape.padded_vocab};
}
MatmulShape d_weight_matmul(const VocabShape& shape) {
  return {.m = shape.padded_vocab, .n = shape.width, .k = shape.rows, .a_transposed = true};
}

bool holds(const VocabShape& shape, int32_t target) { return target != kNoTarget && target < shape.vocab; }

void to_gradient(const op::VocabGradients<float>& args, int64_t row) {
  float* logits = args.logits + row * args.shape.padded_vocab;
  const int32_t target = args.targets[row];
  const int64_t scored = target == kNoTarget ? 0 : args.shape.vocab;
  std::fill(logits + scored, logits + args.shape.padded_vocab, 0.0f);
  if (target == kNoTarget) return;
  const float scale = args.scalars->loss_scale;
  const float target_logit = holds(args.shape, target) ? logits[target] : 0;
  HWY_DYNAMIC_DISPATCH(to_scaled_softmax)(logits, scored, args.log_sum_exp[row], scale);
  if (holds(args.shape, target)) logits[target] = std::expm1(target_logit - args.log_sum_exp[row]) * scale;
}

}  // namespace

template <>
int64_t scratch_bytes(const Machine& machine, const op::VocabStatistics<>& args) {
  return scratch_bytes(machine, op::Matmul<>{logits_matmul(args.shape)});
}

template <>
void run(Context& context, const op::VocabStatistics<float>& args) {
  const VocabShape& shape = args.shape;
  run(context,
      op::Matmul<float>{logits_matmul(shape), args.hidden, args.weight, nullptr, nullptr, args.logits, args.scratch});
  for_each_share(split_rows(context.machine.threads, shape.rows, shape.vocab), [&](Share rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const float* logits = args.logits + row * shape.padded_vocab;
      args.log_sum_exp[row] = HWY_DYNAMIC_DISPATCH(log_sum_exp_of)(logits, shape.vocab);
      args.target_logit[row] = holds(shape, args.targets[row]) ? logits[args.targets[row]] : 0;
    }
  });
}

template <>
void run(Context& /*context*/, const op::LossSum<float>& args) {
  double loss = 0;
  for (int64_t row = 0; row < args.rows; ++row) {
    if (args.targets[row] != kNoTarget) loss += static_cast<double>(args.log_sum_exp[row]) - args.target_logit[row];
  }
  args.totals->loss += loss;
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::VocabGradients<>& args) {
  return std::max(scratch_bytes(machine, op::Matmul<>{d_hidden_matmul(args.shape)}),
                  scratch_bytes(machine, op::Matmul<>{d_weight_matmul(args.shape)}));
}

template <>
void run(Context& context, const op::VocabGradients<float>& args) {
  const VocabShape& shape = args.shape;
  for_each_share(split_rows(context.machine.threads, shape.rows, shape.vocab), [&](Share rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) to_gradient(args, row);
  });
  auto* d_hidden = args.d_hidden.as<float>();
  run(context,
      op::Matmul<float>{d_hidden_matmul(shape), args.logits, args.weight, nullptr, nullptr, d_hidden, args.scratch});
  if (args.d_weight.data == nullptr) return;
  run(context, op::MatmulAdd<float>{d_weight_matmul(shape), args.logits, args.hidden, args.d_weight, args.scratch});
}

}  // namespace snug::cpu
#endif
