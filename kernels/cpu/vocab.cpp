// logits = hidden * weight^T; a row's loss is log(sum(exp(logits))) - logits[target].
// d_logits = (exp(logits - log_sum_exp) - one_hot(target)) * loss_scale replaces the logits, and then
// d_hidden = d_logits * weight and d_weight += d_logits^T * hidden.
// With a soft cap, the logits are capped in place first, and d_logits has the factor 1 - (logits / soft_cap)^2.
// Only the rows that have a target are computed, and their logits lie together at the front of `logits`.
// Between the matmuls a thread takes whole rows, which stay in L2 from the maximum to the sum.
// Bound by the three matmuls, at 6 * rows with a target * width * vocab operations.
#include <cmath>
#include <limits>
#include <span>

#include "kernels/cpu/blocked_matmul.hpp"
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/matmul.hpp"
#include "ops/vocab.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vocab.cpp"
#include <hwy/foreach_target.h>

// Highway's own headers of this kind must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

void cap_logits(float* logits, int64_t vocab, float cap) {
  for_each_slot(0, vocab, [=](Slot slot) HWY_ATTR {
    store(splat(cap) * hn::Tanh(kFloats, load(logits, slot) / splat(cap)), logits, slot);
  });
}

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

// The same, times the cap's slope.
void to_capped_softmax(float* logits, int64_t vocab, float log_sum_exp, float scale, float cap) {
  for_each_slot(0, vocab, [=](Slot slot) HWY_ATTR {
    const Vector capped = load(logits, slot);
    const Vector tanh = capped / splat(cap);
    store(exp_or_zero(capped - splat(log_sum_exp)) * splat(scale) * hn::NegMulAdd(tanh, tanh, splat(1)), logits, slot);
  });
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(cap_logits);
HWY_EXPORT(log_sum_exp_of);
HWY_EXPORT(to_scaled_softmax);
HWY_EXPORT(to_capped_softmax);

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

// Enough for the matmul on any number of its rows, each of which may be split between the threads in another way.
int64_t matmul_scratch_bytes(const Machine& machine, const MatmulShape& shape) {
  if (scratch_bytes(machine, op::Matmul<>{shape}) == 0) return 0;
  return machine.threads * blocked::packed_floats(shape.m, shape.n) * size_of(DType::f32);
}

int64_t whole_lines_of(int64_t floats) { return round_up(floats, kLineFloats) * size_of(DType::f32); }

// The rows of a chunk that have a target. Their list is at the front of the op's scratch.
struct TargetRows {
  static int64_t list_bytes(const VocabShape& chunk) { return whole_lines_of(chunk.rows); }

  TargetRows(const VocabShape& chunk, const int32_t* targets, std::byte* scratch)
      : shape(chunk), free_scratch(scratch + list_bytes(chunk)) {
    auto* list = reinterpret_cast<int32_t*>(scratch);
    shape.rows = 0;
    for (int32_t row = 0; row < chunk.rows; ++row) {
      if (targets[row] != kNoTarget) list[shape.rows++] = row;
    }
    rows = {list, list + shape.rows};
    are_all = shape.rows == chunk.rows;
  }

  // These rows of a [chunk's rows, width] matrix. They are copied to `room`, unless they are the whole matrix.
  const float* gather(const float* matrix, float* room) const {
    if (are_all) return matrix;
    float* to = room;
    for (const int32_t row : rows) to = std::copy_n(matrix + row * shape.width, shape.width, to);
    return room;
  }

  // Moves them from the front of such a matrix to their places, and fills the other rows with zeros.
  void scatter(float* matrix, int64_t chunk_rows) const {
    int64_t left = shape.rows;
    for (int64_t row = chunk_rows - 1; row >= left; --row) {
      if (left > 0 && rows[left - 1] == row) {
        std::copy_n(matrix + --left * shape.width, shape.width, matrix + row * shape.width);
      } else {
        std::fill_n(matrix + row * shape.width, shape.width, 0.0f);
      }
    }
  }

  // Calls use(row of the chunk, its logits) in parallel.
  template <class Use>
  void for_each(const Machine& machine, float* logits, const Use& use) const {
    for_each_share(split_rows(machine.threads, shape.rows, shape.vocab), [&](Share share) {
      for (int64_t at = share.begin; at < share.end; ++at) use(rows[at], logits + at * shape.padded_vocab);
    });
  }

  VocabShape shape;  // the chunk's, with only these rows
  std::byte* free_scratch;
  std::span<const int32_t> rows;
  bool are_all;
};

void to_gradient(const op::VocabGradients<float>& args, int64_t row, float* logits) {
  const int32_t target = args.targets[row];
  const bool holds_target = target < args.shape.vocab;
  std::fill(logits + args.shape.vocab, logits + args.shape.padded_vocab, 0.0f);
  const float scale = args.scalars->loss_scale * (args.row_weights != nullptr ? args.row_weights[row] : 1.0f);
  const float target_logit = holds_target ? logits[target] : 0;
  float target_slope = 1;
  if (const float cap = args.shape.soft_cap; cap > 0) {
    HWY_DYNAMIC_DISPATCH(to_capped_softmax)(logits, args.shape.vocab, args.log_sum_exp[row], scale, cap);
    target_slope = std::fma(-target_logit / cap, target_logit / cap, 1.0f);
  } else {
    HWY_DYNAMIC_DISPATCH(to_scaled_softmax)(logits, args.shape.vocab, args.log_sum_exp[row], scale);
  }
  if (holds_target) logits[target] = std::expm1(target_logit - args.log_sum_exp[row]) * scale * target_slope;
}

}  // namespace

template <>
int64_t scratch_bytes(const Machine& machine, const op::VocabStatistics<>& args) {
  const VocabShape& shape = args.shape;
  return TargetRows::list_bytes(shape) + whole_lines_of(shape.rows * shape.width) +
         matmul_scratch_bytes(machine, logits_matmul(shape));
}

template <>
void run(Context& context, const op::VocabStatistics<float>& args) {
  std::fill_n(args.log_sum_exp, args.shape.rows, 0.0f);
  std::fill_n(args.target_logit, args.shape.rows, 0.0f);
  const TargetRows targeted(args.shape, args.targets, args.scratch);
  const VocabShape& shape = targeted.shape;
  if (shape.rows == 0) return;
  const float* hidden = targeted.gather(args.hidden, reinterpret_cast<float*>(targeted.free_scratch));
  run(context, op::Matmul<float>{logits_matmul(shape), hidden, args.weight, nullptr, nullptr, args.logits,
                                 targeted.free_scratch + whole_lines_of(shape.rows * shape.width)});
  targeted.for_each(context.machine, args.logits, [&](int64_t row, float* logits) {
    if (shape.soft_cap > 0) HWY_DYNAMIC_DISPATCH(cap_logits)(logits, shape.vocab, shape.soft_cap);
    args.log_sum_exp[row] = HWY_DYNAMIC_DISPATCH(log_sum_exp_of)(logits, shape.vocab);
    if (args.targets[row] < shape.vocab) args.target_logit[row] = logits[args.targets[row]];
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
  return TargetRows::list_bytes(args.shape) + std::max(matmul_scratch_bytes(machine, d_hidden_matmul(args.shape)),
                                                       matmul_scratch_bytes(machine, d_weight_matmul(args.shape)));
}

template <>
void run(Context& context, const op::VocabGradients<float>& args) {
  const TargetRows targeted(args.shape, args.targets, args.scratch);
  const VocabShape& shape = targeted.shape;
  auto* d_hidden = args.d_hidden.as<float>();
  if (shape.rows > 0) {
    targeted.for_each(context.machine, args.logits,
                      [&](int64_t row, float* logits) { to_gradient(args, row, logits); });
    // The weight's gradient comes first, so that the gathered hidden state can borrow the bytes of d_hidden.
    if (args.d_weight.data != nullptr) {
      run(context, op::MatmulAdd<float>{d_weight_matmul(shape), args.logits, targeted.gather(args.hidden, d_hidden),
                                        args.d_weight, targeted.free_scratch});
    }
    run(context, op::Matmul<float>{d_hidden_matmul(shape), args.logits, args.weight, nullptr, nullptr, d_hidden,
                                   targeted.free_scratch});
  } else if (args.d_weight.data != nullptr && args.d_weight.overwrites) {
    std::fill_n(args.d_weight.data, shape.padded_vocab * shape.width, 0.0f);
  }
  targeted.scatter(d_hidden, args.shape.rows);
}

}  // namespace snug::cpu
#endif
