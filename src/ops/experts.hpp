// The ops of a mixture of experts.
#pragma once

#include "base/batch.hpp"
#include "base/limits.hpp"
#include "ops/operand.hpp"
#include "ops/step.hpp"

namespace snug {

// Each token takes `top_k` experts. Each such pair is one *expert row*, and these are sorted by expert, then by token.
struct RoutingShape {
  int64_t sequences, length;
  int64_t experts, top_k;
  bool renormalizes;  // whether a token's weights are scaled to add up to 1
};

// `rows` expert rows, each against its own expert's matrix. `n` and `k` are multiples of 8.
struct GroupedShape {
  int64_t rows, n, k;
  int64_t experts;
  bool b_transposed = false;

  double flops() const { return 2.0 * rows * n * k; }
};

struct CombineShape {
  int64_t tokens, width;  // the width is a multiple of 8
  int64_t top_k;
};

struct BalanceShape {
  int64_t sequences, experts, layers;
  float coefficient;
};

namespace op {

// A softmax over the experts, and each token's top_k by logit, the largest first and the lower expert on a tie.
// NaN counts as the largest, so whatever the logits hold, the indices are valid.
template <class T = Planned>
struct Route {
  static constexpr OpInfo kInfo{"route"};
  RoutingShape shape;
  In<T> logits;                 // [tokens, experts]
  Out<T, float> probabilities;  // [tokens, experts]
  Out<T, int32_t> choices;      // [tokens, top_k]: the expert
  Out<T, int32_t> places;       // [tokens, top_k]: the expert row
  Out<T, int32_t> sources;      // [expert rows]: the token
  Out<T, float> scales;         // [expert rows]: the weight of the expert in its token's result
  Out<T, int32_t> offsets;      // [experts + 1]: where each expert's rows begin, and the end of the last
  Scratch<T> scratch;
};

// The logits' gradient, through the scales and through the probabilities of the tokens that are not padding.
template <class T = Planned>
struct RouteBackward {
  static constexpr OpInfo kInfo{"route_backward"};
  RoutingShape shape;
  In<T, float> probabilities;
  In<T, int32_t> choices, places;
  In<T, float> d_scales;
  In<T, int32_t> lengths;  // from RouterStats
  In<T, float> d_balance;  // from BalanceLoss
  Out<T> d_logits;
};

// out[row] = a[row] * b[the row's expert]. With `sources`, a has one row a token, and a[sources[row]] is taken.
// A row's bits do not depend on the other rows, or on how many its expert has.
template <class T = Planned>
struct GroupedMatmul {
  static constexpr OpInfo kInfo{"grouped_matmul"};
  GroupedShape shape;
  In<T> a;                 // [rows or tokens, k]
  In<T> b;                 // [experts, k, n], or transposed [experts, n, k]
  In<T, int32_t> sources;  // optional
  In<T, int32_t> offsets;
  Out<T> out;  // [rows, n]
  Scratch<T> scratch;
  double flops() const { return shape.flops(); }
};

// sum[expert] += transpose(a) * b over that expert's rows. One of the two may have sources, as above.
template <class T = Planned>
struct GroupedMatmulAdd {
  static constexpr OpInfo kInfo{"grouped_matmul_add"};
  GroupedShape shape;
  In<T> a;                              // [rows or tokens, n]
  In<T> b;                              // [rows or tokens, k]
  In<T, int32_t> a_sources, b_sources;  // optional
  In<T, int32_t> offsets;
  Accumulator<T> sum;  // [experts, n, k]
  Scratch<T> scratch;
  double flops() const { return shape.flops(); }
};

// out[token] = addend[token] + its expert rows, in the order of its choices
template <class T = Planned>
struct Combine {
  static constexpr OpInfo kInfo{"combine"};
  CombineShape shape;
  In<T> rows;
  In<T, int32_t> places;
  In<T> addend;  // optional
  Out<T> out;
};

// Adds one layer's routing to the statistics of the layers before it. What follows a sequence's last target is
// padding, and is left out.
template <class T = Planned>
struct RouterStats {
  static constexpr OpInfo kInfo{"router_stats"};
  RoutingShape shape;
  In<T, float> probabilities;
  In<T, int32_t> choices, targets;
  In<T, float> before;      // optional
  Out<T, float> stats;      // [sequences, 2, experts]: how often each expert was chosen, then its summed probabilities
  Out<T, int32_t> lengths;  // [sequences], without the padding
};

// With r = layers * length, a sequence's balancing loss is experts * sum(chosen / r * probabilities / r), and 0 if it
// is all padding. totals->balance += those. `d_balance` is the derivative of coefficient * scalars->sequence_scale *
// that loss by one token's probability of each expert.
template <class T = Planned>
struct BalanceLoss {
  static constexpr OpInfo kInfo{"balance_loss"};
  BalanceShape shape;
  In<T, float> stats;
  In<T, int32_t> lengths;
  In<T, StepScalars> scalars;
  InOut<T, StepTotals> totals;
  Out<T, float> d_balance;  // [sequences, experts]
};

// load[expert] += how often one layer chose it: the difference of two RouterStats, summed over the sequences
template <class T = Planned>
struct ExpertLoad {
  static constexpr OpInfo kInfo{"expert_load"};
  MatrixShape shape;    // sequences, experts
  In<T, float> before;  // optional
  In<T, float> stats;
  InOut<T, double> load;  // may start on any element
};

}  // namespace op
}  // namespace snug
