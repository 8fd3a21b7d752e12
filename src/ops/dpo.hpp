// The loss of direct preference optimization, between the two halves of the vocab projection.
#pragma once

#include "base/batch.hpp"
#include "ops/operand.hpp"
#include "ops/step.hpp"

namespace snug {

struct DpoShape {
  int64_t rows;
  int64_t pairs;  // of the whole step. The rows hold only some of them, but each of those whole
  float beta;
};

namespace op {

// A row's log-probability is target_logit - log_sum_exp. For each pair that has rows here:
//   log_ratio = the log-probabilities of its chosen reply, less those of its rejected one; rounded to fp32
//   margin = beta * (log_ratio - the sum of its rows' references)
//   loss = -log(sigmoid(margin))
template <class T = Planned>
struct DpoLoss {
  static constexpr OpInfo kInfo{"dpo_loss"};
  DpoShape shape;
  In<T, int32_t> replies, references;  // as kReplies and kReferences
  In<T, float> log_sum_exp, target_logit;
  Out<T, float> margins, losses;  // [pairs]; 0 for a pair without rows
  InOut<T, double> log_ratios;    // [pairs], +=
  InOut<T, double> rewards;       // [2], += the number of margins above 0, and the sum of all
  InOut<T, StepTotals> totals;    // loss += the losses
  // [rows], optional: the derivative of the losses by each row's cross-entropy. It is 0 outside the replies.
  Out<T, float> row_weights;
};

}  // namespace op
}  // namespace snug
