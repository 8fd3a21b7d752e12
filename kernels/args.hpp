// What each kernel takes and promises. Both devices implement the same list: `cpu::` with T = float,
// `cuda::` with T = Bf16.
//
// - Kernels sum in fp32 or better, and the same inputs give the same bits (on the CPU: with the same threads).
// - An output is overwritten whole and may hold anything before, NaN included. Those marked += are added to.
// - Outputs overlap neither each other nor any input. A pointer marked optional may be null.
// - A tensor starts on a multiple of 256 bytes and ends where its shape says. Only a chunk of rows (the vocab ops)
//   and a range of a flat buffer (the optimizer) may start on less, and then on a multiple of 16 bytes.
//   Under a split vocab, the tensors of the embedding and vocab ops, and of `narrow`, may start on any row.
// - `scratch` has the size that the kernel's *_scratch function gives and may hold anything. No kernel allocates.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.hpp"
#include "base/shapes.hpp"

namespace snug {

// out = a * b + bias + addend
template <class T>
struct MatmulArgs {
  MatmulShape shape;
  const T *a, *b;
  const T* bias;    // [n], optional
  const T* addend;  // [m, n], optional
  T* out;
  std::byte* scratch;
};

// inner = a * b + bias + addend, and out = gelu(inner), of `inner` before or after it is rounded to T
template <class T>
struct MatmulGeluArgs {
  MatmulArgs<T> inner;
  T* out;
};

// d_inner = (a * b + addend) * gelu'(inner)
template <class T>
struct MatmulGeluBackwardArgs {
  MatmulShape shape;
  const T *a, *b;
  const T* addend;  // optional
  const T* inner;
  T* d_inner;
  std::byte* scratch;
};

// sum += a * b. With a transposed and b not, it can also sum the columns of one of them, as stored: a bias's gradient.
template <class T>
struct MatmulAddArgs {
  MatmulShape shape;
  const T *a, *b;
  float* sum;
  std::byte* scratch;       // of matmul_add_sums_scratch, if it sums columns
  bool overwrites = false;  // `sum` is then an output, and is not added to
  float* a_sums = nullptr;  // [m], +=, optional
  float* b_sums = nullptr;  // [n], +=, optional
};

// sum[column] += x[row, column] over the rows
template <class T>
struct ColumnSumArgs {
  MatrixShape shape;
  const T* x;
  float* sum;
  std::byte* scratch;
};

// A token's position is its index in its sequence, less its `first_visible`.
template <class T>
struct EmbeddingArgs {
  EmbeddingShape shape;
  const int32_t* tokens;
  const int32_t* first_visible;  // optional; as in AttentionArgs
  const T* token_table;          // [vocab, width]
  const T* position_table;       // [length or more, width], optional
  T* out;
};

template <class T>
struct EmbeddingBackwardArgs {
  EmbeddingShape shape;
  const int32_t* tokens;
  const int32_t* first_visible;  // optional
  const T* d_out;
  float* d_token_table;     // +=
  float* d_position_table;  // +=, optional
  std::byte* scratch;
};

// sum = x + residual, rounded to T; out = (sum - mean) * rstd * weight + bias. Without a residual, x is normalised.
template <class T>
struct NormArgs {
  NormShape shape;
  const T* x;
  const T* residual;       // optional
  const T *weight, *bias;  // RMSNorm has no bias
  T* sum;                  // there when the residual is
  T* out;
  float* statistics;  // [rows, 2]: mean, rstd
};

// d_x = the norm's gradient + d_residual
template <class T>
struct NormBackwardArgs {
  NormShape shape;
  const T* d_out;
  const T* d_residual;  // optional
  const T* x;           // what was normalised
  const T* weight;
  const float* statistics;
  T* d_x;
  float *d_weight, *d_bias;  // +=, optional: a frozen norm has neither
  std::byte* scratch;
};

// out = x + y
template <class T>
struct AddArgs {
  int64_t count;
  const T* x;
  const T* y;
  T* out;
};

// The tanh form, GPT-2's gelu_new.
template <class T>
struct GeluArgs {
  int64_t count;
  const T* x;
  T* out;
};

template <class T>
struct GeluBackwardArgs {
  int64_t count;
  const T *d_out, *x;
  T* d_x;
};

// out = silu(gate) * up * scale. A row of x holds the gate's columns, then as many of up: a multiple of 8.
template <class T>
struct SwiGluArgs {
  MatrixShape shape;  // of out
  const T* x;
  const float* scales;  // [rows], optional
  T* out;
};

template <class T>
struct SwiGluBackwardArgs {
  MatrixShape shape;
  const T *d_out, *x;
  const float* scales;  // optional
  T* d_x;
  float* d_scales;  // [rows]; there when the scales are
};

// Turns each pair of each query and key by the fp32 product of its frequency and the token's position, which is
// shape.first_position plus that of EmbeddingArgs. With weights, each head passes an RMSNorm first. Values are copied.
template <class T>
struct RotaryArgs {
  RotaryShape shape;
  const T* qkv;
  const int32_t* first_visible;        // optional
  const T *query_weight, *key_weight;  // [head_size], optional
  T* out;
};

template <class T>
struct RotaryBackwardArgs {
  RotaryShape shape;
  const T* d_out;
  const T* qkv;                        // there when the weights are
  const int32_t* first_visible;        // optional
  const T *query_weight, *key_weight;  // optional
  T* d_qkv;
  float *d_query_weight, *d_key_weight;  // +=, optional
  std::byte* scratch;
};

// Block i of `stacked`, times the scale, goes to its own rows and to the i-th `columns` columns. The rest is zero.
template <class T>
struct BlockDiagonalArgs {
  BlockDiagonalShape shape;
  const T* stacked;  // [all rows, columns]
  T* out;            // [all rows, blocks * columns]
};

struct BlockDiagonalBackwardArgs {
  BlockDiagonalShape shape;
  const float* d_out;
  float* d_stacked;  // +=
};

// table[list.ids[i]] = rows[i]
template <class T>
struct PutRowsArgs {
  IdList list;
  int64_t width;
  const T* rows;  // [list.count, width]
  T* table;
};

// An id in the list becomes its index there, and any other list.count. kNoTarget stays.
struct FindIdsArgs {
  IdList list;
  int64_t rows;
  const int32_t* ids;
  int32_t* out;
};

// A mixture of experts needs the next eight.

// A softmax over the experts, and each token's top_k by logit, the largest first and the lower expert on a tie.
// NaN counts as the largest, so whatever the logits hold, the indices are valid.
template <class T>
struct RouteArgs {
  RoutingShape shape;
  const T* logits;       // [tokens, experts]
  float* probabilities;  // [tokens, experts]
  int32_t* choices;      // [tokens, top_k]: the expert
  int32_t* places;       // [tokens, top_k]: the expert row
  int32_t* sources;      // [expert rows]: the token
  float* scales;         // [expert rows]: the weight of the expert in its token's result
  int32_t* offsets;      // [experts + 1]: where each expert's rows begin, and the end of the last
  std::byte* scratch;
};

// The logits' gradient, through the scales and through the probabilities of the tokens that are no padding.
template <class T>
struct RouteBackwardArgs {
  RoutingShape shape;
  const float* probabilities;
  const int32_t *choices, *places;
  const float* d_scales;
  const int32_t* lengths;  // from tally
  const float* pressure;   // from balance
  T* d_logits;
};

// out[row] = a[row] * b[the row's expert]. With `sources`, a has one row a token, and a[sources[row]] is taken.
// A row's bits do not depend on the other rows, or on how many its expert has.
template <class T>
struct GroupedMatmulArgs {
  GroupedShape shape;
  const T* a;              // [rows or tokens, k]
  const T* b;              // [experts, k, n], or transposed [experts, n, k]
  const int32_t* sources;  // optional
  const int32_t* offsets;
  T* out;  // [rows, n]
  std::byte* scratch;
};

// sum[expert] += transpose(a) * b over that expert's rows. One of the two may have sources, as above.
template <class T>
struct GroupedMatmulAddArgs {
  GroupedShape shape;
  const T* a;                            // [rows or tokens, n]
  const T* b;                            // [rows or tokens, k]
  const int32_t *a_sources, *b_sources;  // optional
  const int32_t* offsets;
  float* sum;  // [experts, n, k]
  std::byte* scratch;
  bool overwrites = false;  // as in MatmulAddArgs
};

// out[token] = addend[token] + its expert rows, in the order of its choices
template <class T>
struct CombineArgs {
  CombineShape shape;
  const T* rows;
  const int32_t* places;
  const T* addend;  // optional
  T* out;
};

// Adds one layer to the sums of the layers before it. What follows a sequence's last target is padding, and counts
// for nothing.
struct TallyArgs {
  RoutingShape shape;
  const float* probabilities;
  const int32_t *choices, *targets;
  const float* before;  // optional
  float* tally;         // [sequences, 2, experts]: how often each expert was chosen, then the sum of its probabilities
  int32_t* lengths;     // [sequences], without the padding
};

// With r = layers * length, a sequence's balancing loss is experts * sum(chosen / r * probabilities / r), and 0 if it
// is all padding. totals->balance += those. `pressure` is the derivative of coefficient * scalars->sequence_scale *
// that loss by one token's probability of each expert.
struct BalanceArgs {
  BalanceShape shape;
  const float* tally;
  const int32_t* lengths;
  const StepScalars* scalars;
  StepTotals* totals;
  float* pressure;  // [sequences, experts]
};

// load[expert] += how often one layer chose it: the difference of two tallies, over the sequences
struct LoadSumArgs {
  MatrixShape shape;    // sequences, experts
  const float* before;  // optional
  const float* tally;
  double* load;  // may start on any element
};

// The token at index i of its sequence sees those from first_visible to i.
template <class T>
struct AttentionArgs {
  AttentionShape shape;
  const T* qkv;
  const int32_t* first_visible;  // [tokens], optional (then 0); at most i, and never falling within a sequence
  T* out;                        // [tokens, heads * head_size]
  float* log_sum_exp;            // [sequences, heads, length], natural log, of the scaled scores
  std::byte* scratch;
};

template <class T>
struct AttentionBackwardArgs {
  AttentionShape shape;
  const T* qkv;
  const int32_t* first_visible;  // optional
  const T *out, *d_out;
  const float* log_sum_exp;
  T* d_qkv;
  std::byte* scratch;
};

// The first half of the loss: one product, and two numbers a row.
template <class T>
struct VocabStatisticsArgs {
  VocabShape shape;
  const T* hidden;  // [rows, width]
  const T* weight;  // [padded_vocab, width]
  const int32_t* targets;
  T* logits;            // [rows, padded_vocab], in a form that only this device's vocab_gradients reads
  float* log_sum_exp;   // [rows]
  float* target_logit;  // [rows]; 0 for kNoTarget, and for a target of shape.vocab or more
  std::byte* scratch;
};

// totals->loss += log_sum_exp - target_logit over the rows that have a target
struct LossSumArgs {
  int64_t rows;
  const int32_t* targets;
  const float *log_sum_exp, *target_logit;
  StepTotals* totals;
};

// The second half: d_logits = (softmax - one_hot(target)) * scalars->loss_scale, or 0 for kNoTarget; and two products.
template <class T>
struct VocabGradientsArgs {
  VocabShape shape;
  const T *hidden, *weight;
  const int32_t* targets;
  const float* log_sum_exp;
  const StepScalars* scalars;
  T* logits;  // destroyed
  T* d_hidden;
  float* d_weight;  // +=, optional
  std::byte* scratch;
  bool overwrites = false;         // d_weight, as in MatmulAddArgs
  float* wide_d_hidden = nullptr;  // in place of d_hidden: a share that is rounded only once all are summed
};

// totals->grad_squares += the sum of x^2, summed pairwise or in double
struct SquareSumArgs {
  int64_t count;
  const float* x;
  StepTotals* totals;
  std::byte* scratch;
};

// Keeps the steps that are queued behind one that is not finite from the weights. If *has_failed is not 0 or the
// loss is not finite, totals->grad_squares becomes NaN. If then it is not finite, *has_failed becomes 1.
struct LatchFailureArgs {
  StepTotals* totals;
  int32_t* has_failed;
};

// torch.optim.AdamW on gradients clipped by min(1, clip / (sqrt(totals->grad_squares) + 1e-6)).
// If either total is not finite, nothing is written.
struct AdamWArgs {
  AdamWSettings settings;
  int64_t count;
  int64_t decayed;  // weight decay applies to this many, from the start
  const StepScalars* scalars;
  const StepTotals* totals;
  const float* gradient;
  float *master, *first_moment, *second_moment;
  Bf16* rounded;  // the new weights, optional
};

// torch.optim.Adafactor on one tensor, with gradients clipped as for AdamW, in three kernels. `sums` and
// `update_squares` are plain sums over the range, so that those of several shards can be added between the kernels.
// `gradient`, `master` and `rounded` point at the range's first element. The statistics are the whole tensor's, and
// start on a multiple of 16 bytes.
struct AdafactorSumsArgs {
  AdafactorShape shape;
  const float *gradient, *master;
  float* sums;  // [statistics]: the unclipped gradient^2 summed over each row, then over each column; then master^2
  std::byte* scratch;
};

// Updates the averages from `sums`, and sums the squares of the update, clipped gradient / sqrt(V), over the range.
// If either total is not finite, `averages` is left alone and `update_squares` is 0. A vector's mean is 0.
struct AdafactorAveragesArgs {
  AdafactorShape shape;
  AdafactorSettings settings;
  const StepScalars* scalars;
  const StepTotals* totals;
  const float *gradient, *sums;
  float* averages;        // [statistics], updated: torch's row_var, then its col_var or variance; then mean(row_var)
  float* update_squares;  // [1]
  std::byte* scratch;
};

// If either total is not finite, nothing is written.
struct AdafactorApplyArgs {
  AdafactorShape shape;
  AdafactorSettings settings;
  const StepScalars* scalars;
  const StepTotals* totals;
  const float *gradient, *sums, *averages, *update_squares;
  float* master;
  Bf16* rounded;  // the new weights, optional
};

// The weights at which sharpness-aware minimization takes its gradient:
// master + rho * gradient / (sqrt(totals->grad_squares) + 1e-12). One of the two outputs is there.
// If either total is not finite it is all NaN, so that the second pass is not finite either, and nothing is updated.
struct AscendArgs {
  int64_t count;
  double rho;
  const StepTotals* totals;
  const float *gradient, *master;
  float* out;  // on the CPU alone
  Bf16* rounded;
};

// A vocab that is split over ranks needs the next three.

// For the slice of `count` ids from `first`: an id in it becomes its index there, and any other `count`, which is a
// padding row. kNoTarget stays. As a target, `count` or more means "in another slice": the vocab kernels then give a
// target_logit of 0 and subtract no one_hot.
struct SliceIdsArgs {
  int64_t rows;
  int32_t first, count;
  const int32_t* ids;
  int32_t* out;
};

// Joins the slices' statistics: the log of the sum of their exp(log_sum_exp), and the sum of their target logits.
struct VocabMergeArgs {
  int64_t rows, slices;
  const float* parts;  // [slices, 2, rows]: log_sum_exp, then target_logit
  float *log_sum_exp, *target_logit;
};

struct NarrowArgs {
  int64_t count;
  const float* from;
  Bf16* to;
};

// *damaged += the bytes that are not kPoison. The gap may start anywhere.
struct GuardCheckArgs {
  int64_t bytes;
  const std::byte* gap;
  int32_t* damaged;
};

}  // namespace snug
