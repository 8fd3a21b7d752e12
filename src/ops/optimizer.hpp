#pragma once

#include "ops/operand.hpp"
#include "ops/step.hpp"

namespace snug {

struct AdamWSettings {
  double beta1, beta2, epsilon, weight_decay;
  double clip;  // the largest global gradient norm; 0 is off
};

struct AdafactorSettings {
  double weight_decay;  // 0 for a tensor that takes none
  double clip;          // as in AdamWSettings
};

// One tensor, as its file stores it, and the range of its elements that this rank holds: all of them, or a shard.
struct AdafactorShape {
  int64_t rows, columns;  // a vector has no rows
  int64_t first, count;   // `first` is a multiple of 8; `count` may be 0

  int64_t elements() const { return rows == 0 ? columns : rows * columns; }
  int64_t statistics() const { return rows + columns + 1; }
};

namespace op {

// totals->grad_squares += the sum of x^2, summed pairwise or in double
template <class T = Planned>
struct SquareSum {
  static constexpr OpInfo kInfo{"square_sum"};
  int64_t count;
  In<T, float, Bf16> x;
  InOut<T, StepTotals> totals;
  Scratch<T> scratch;
};

// Once a step is not finite, this stops the steps that are queued behind it from changing the weights. If *has_failed
// is not 0 or the loss is not finite, totals->grad_squares becomes NaN. If then it is not finite, *has_failed
// becomes 1.
template <class T = Planned>
struct LatchFailure {
  static constexpr OpInfo kInfo{"latch_failure"};
  InOut<T, StepTotals> totals;
  InOut<T, int32_t> has_failed;
};

// torch.optim.AdamW on gradients clipped by min(1, clip / (sqrt(totals->grad_squares) + 1e-6)).
// If either total is not finite, nothing is written.
template <class T = Planned>
struct AdamW {
  static constexpr OpInfo kInfo{"adamw"};
  AdamWSettings settings;
  int64_t count;
  int64_t decayed;  // weight decay applies to this many, from the start
  In<T, StepScalars> scalars;
  In<T, StepTotals> totals;
  In<T, float> gradient;
  InOut<T, float> master, first_moment, second_moment;
  InOut<T, Bf16> rounded;  // a copy of the new weights, optional. A skipped update leaves the old ones there
  int64_t extra_bytes() const { return -rounded.bytes; }  // it is never read
};

// The same update in fp32, on bf16 weights and on the moments of base/compact.hpp. All three are rounded
// stochastically. With h the hash of scalars->rounding_key + first + the element's index, the weight adds the lower
// half of h to the bits that are cut off, the first moment takes the upper half, and the second takes h * kHashAgain.
template <class T = Planned>
struct CompactAdamW {
  static constexpr OpInfo kInfo{"compact_adamw"};
  AdamWSettings settings;
  int64_t count, decayed;
  uint32_t first;  // tells this range from all others of the model
  In<T, StepScalars> scalars;
  In<T, StepTotals> totals;
  In<T, Bf16> gradient;
  InOut<T, Bf16> weights;
  InOut<T, std::byte> first_moment, second_moment;
};

// Rounds stochastically, by the hash of each element's index plus its own bits. A sum that is rounded to the nearest
// after each of hundreds of micro-batches would stop growing. What is not finite stays so.
template <class T = Planned>
struct RoundGradient {
  static constexpr OpInfo kInfo{"round_gradient"};
  int64_t count;
  In<T, float> from;
  Out<T, Bf16> to;
};

// torch.optim.Adafactor on one tensor, with gradients clipped as for AdamW, in three ops. `sums` and `update_squares`
// are plain sums over the range, so that those of several shards can be added between the ops.
// `gradient`, `master` and `rounded` start at the range's first element. The statistics are the whole tensor's, and
// start on a multiple of 16 bytes.
template <class T = Planned>
struct AdafactorSums {
  static constexpr OpInfo kInfo{"adafactor_sums"};
  AdafactorShape shape;
  In<T, float> gradient, master;
  Out<T, float> sums;  // [statistics]: the unclipped gradient^2 summed by row, then by column; then master^2
  Scratch<T> scratch;
};

// Updates the averages from `sums`, and sums the squares of the update, clipped gradient / sqrt(V), over the range.
// If either total is not finite, `averages` is left alone and `update_squares` is 0. A vector's mean is 0.
template <class T = Planned>
struct AdafactorAverages {
  static constexpr OpInfo kInfo{"adafactor_averages"};
  AdafactorShape shape;
  AdafactorSettings settings;
  In<T, StepScalars> scalars;
  In<T, StepTotals> totals;
  In<T, float> gradient, sums;
  InOut<T, float> averages;      // [statistics]: torch's row_var, then its col_var or variance; then mean(row_var)
  Out<T, float> update_squares;  // [1]
  Scratch<T> scratch;
};

// If either total is not finite, nothing is written.
template <class T = Planned>
struct AdafactorApply {
  static constexpr OpInfo kInfo{"adafactor_apply"};
  AdafactorShape shape;
  AdafactorSettings settings;
  In<T, StepScalars> scalars;
  In<T, StepTotals> totals;
  In<T, float> gradient, sums, averages, update_squares;
  InOut<T, float> master;
  InOut<T, Bf16> rounded;  // as in AdamW
  int64_t extra_bytes() const { return -rounded.bytes; }
};

// The weights at which sharpness-aware minimization takes its gradient:
// out = master + rho * gradient / (sqrt(totals->grad_squares) + 1e-12).
// If either total is not finite it is all NaN, so that the second pass is not finite either, and nothing is updated.
template <class T = Planned>
struct Ascend {
  static constexpr OpInfo kInfo{"ascend"};
  int64_t count;
  double rho;
  In<T, StepTotals> totals;
  In<T, float> gradient, master;
  Out<T, T, Bf16> out;  // bf16 where the host computes the weights for a GPU
};

}  // namespace op
}  // namespace snug
