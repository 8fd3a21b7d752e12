// The vocab projection, fused with its softmax and taken a chunk of rows at a time. No result depends on a row whose
// target is kNoTarget, so a kernel may leave such rows out of its matmuls.
#pragma once

#include "base/batch.hpp"
#include "ops/operand.hpp"
#include "ops/step.hpp"

namespace snug {

inline constexpr int64_t kVocabMultiple = 128;

// On a card: snug's own matmuls, on the rows that have a target alone.
inline constexpr KernelVariant kSkipsRows{KernelVariant::Family::sm80, 1};

// One chunk of rows against the whole vocab. The weight has `padded_vocab` rows, a multiple of kVocabMultiple;
// those past `vocab` are zero, enter no softmax, and keep a zero gradient.
struct VocabShape {
  int64_t rows, width;
  int64_t vocab, padded_vocab;
  KernelVariant kernel = {};
  float target_share = 1;  // of the rows, on average. It only guides the choice of a kernel.
  float soft_cap = 0;      // above 0: a logit z becomes soft_cap * tanh(z / soft_cap) before the softmax

  double matmul_flops() const { return 2.0 * rows * vocab * width; }
};

namespace op {

// The first half of the cross-entropy: one matmul, and two numbers a row.
template <class T = Planned>
struct VocabStatistics {
  static constexpr OpInfo kInfo{"vocab_statistics", OpKind::vocab};
  VocabShape shape;
  In<T> hidden;  // [rows, width]
  In<T> weight;  // [padded_vocab, width]
  In<T, int32_t> targets;
  Out<T> logits;               // [rows, padded_vocab], in a form that only this device's VocabGradients reads
  Out<T, float> log_sum_exp;   // [rows]; 0 for kNoTarget
  Out<T, float> target_logit;  // [rows]; 0 for kNoTarget, and for a target of shape.vocab or more
  Scratch<T> scratch;
  double flops() const { return shape.matmul_flops(); }
};

// totals->loss += log_sum_exp - target_logit over the rows that have a target
template <class T = Planned>
struct LossSum {
  static constexpr OpInfo kInfo{"loss_sum"};
  int64_t rows;
  In<T, int32_t> targets;
  In<T, float> log_sum_exp, target_logit;
  InOut<T, StepTotals> totals;
};

// The second half: d_logits = (softmax - one_hot(target)) * scalars->loss_scale * row_weight, or 0 for kNoTarget; and
// two matmuls.
template <class T = Planned>
struct VocabGradients {
  static constexpr OpInfo kInfo{"vocab_gradients", OpKind::matmul};
  VocabShape shape;
  In<T> hidden, weight;
  In<T, int32_t> targets;
  In<T, float> log_sum_exp;
  In<T, StepScalars> scalars;
  InOut<T> logits;            // destroyed
  Out<T, T, float> d_hidden;  // in fp32 where it is one rank's share of a sum
  Accumulator<T> d_weight;    // optional
  Scratch<T> scratch;
  In<T, float> row_weights;  // [rows], optional
  double flops() const { return (d_weight ? 2 : 1) * shape.matmul_flops(); }
  int64_t extra_bytes() const { return (d_weight ? 2 : 1) * logits.bytes; }  // each matmul reads d_logits again
};

// A vocab that is split over ranks needs the next two.

// Maps ids into the vocab slice [first, first + count). An id outside it becomes `count`, which is a padding row, and
// kNoTarget is unchanged. As a target, `count` or more means "in another slice": the vocab kernels then write a
// target_logit of 0 and subtract no one_hot.
template <class T = Planned>
struct SliceIds {
  static constexpr OpInfo kInfo{"slice_ids"};
  int64_t rows;
  int32_t first, count;
  In<T, int32_t> ids;
  Out<T, int32_t> out;
};

// Joins the slices' statistics: the log of the sum of their exp(log_sum_exp), and the sum of their target logits.
template <class T = Planned>
struct VocabMerge {
  static constexpr OpInfo kInfo{"vocab_merge"};
  int64_t rows, slices;
  In<T, float> parts;  // [slices, 2, rows]: log_sum_exp, then target_logit
  Out<T, float> log_sum_exp, target_logit;
};

}  // namespace op
}  // namespace snug
