// Every op, with what it reads and writes. Lifetimes and waits follow from these declarations alone.
// An op that has a kernel shares its fields with that kernel's arguments, which say what it computes.
#pragma once

#include <string_view>
#include <tuple>
#include <variant>

#include "base/shapes.hpp"
#include "graph/tensor.hpp"

namespace snug {

enum class Access : uint8_t { read, write, update };

template <Access kAccess>
struct Operand : Span {
  static constexpr Access access = kAccess;
  Operand() = default;
  Operand(const Span& span) : Span(span) {}
  Operand(const Tensor& tensor) : Span(tensor.span) {}
};

namespace op {

using In = Operand<Access::read>;
using Out = Operand<Access::write>;
using InOut = Operand<Access::update>;
using Scratch = Out;  // left empty by the layers; the planner sizes it for the device

// What a product adds to. The planner makes it a write for the first product of a step, which then needs no zeros.
struct Sum : Span {
  Access access = Access::update;
  Sum() = default;
  Sum(const Span& span) : Span(span) {}
  Sum(const Tensor& tensor) : Span(tensor.span) {}
  bool is_overwritten() const { return access == Access::write; }
};

struct Matmul {
  static constexpr std::string_view kName = "matmul";
  MatmulShape shape;
  In a, b, bias, addend;
  Out out;
  Scratch scratch;
  auto operands() { return std::tie(a, b, bias, addend, out, scratch); }
};

struct MatmulGelu {
  static constexpr std::string_view kName = "matmul_gelu";
  MatmulShape shape;
  In a, b, bias, addend;
  Out inner, out;
  Scratch scratch;
  auto operands() { return std::tie(a, b, bias, addend, inner, out, scratch); }
};

struct MatmulGeluBackward {
  static constexpr std::string_view kName = "matmul_gelu_backward";
  MatmulShape shape;
  In a, b, addend, inner;
  Out d_inner;
  Scratch scratch;
  auto operands() { return std::tie(a, b, addend, inner, d_inner, scratch); }
};

struct MatmulAdd {
  static constexpr std::string_view kName = "matmul_add";
  MatmulShape shape;
  In a, b;
  Sum sum;
  Scratch scratch;
  InOut a_sums, b_sums;
  auto operands() { return std::tie(a, b, sum, scratch, a_sums, b_sums); }
};

struct ColumnSum {
  static constexpr std::string_view kName = "column_sum";
  MatrixShape shape;
  In x;
  InOut sum;
  Scratch scratch;
  auto operands() { return std::tie(x, sum, scratch); }
};

struct Embedding {
  static constexpr std::string_view kName = "embedding";
  EmbeddingShape shape;
  In tokens, first_visible, token_table, position_table;
  Out out;
  auto operands() { return std::tie(tokens, first_visible, token_table, position_table, out); }
};

struct EmbeddingBackward {
  static constexpr std::string_view kName = "embedding_backward";
  EmbeddingShape shape;
  In tokens, first_visible, d_out;
  InOut d_token_table, d_position_table;
  Scratch scratch;
  auto operands() { return std::tie(tokens, first_visible, d_out, d_token_table, d_position_table, scratch); }
};

struct Norm {
  static constexpr std::string_view kName = "norm";
  NormShape shape;
  In x, residual, weight, bias;
  Out sum, out, statistics;
  auto operands() { return std::tie(x, residual, weight, bias, sum, out, statistics); }
};

struct NormBackward {
  static constexpr std::string_view kName = "norm_backward";
  NormShape shape;
  In d_out, d_residual, x, weight, statistics;
  Out d_x;
  InOut d_weight, d_bias;
  Scratch scratch;
  auto operands() { return std::tie(d_out, d_residual, x, weight, statistics, d_x, d_weight, d_bias, scratch); }
};

struct Add {
  static constexpr std::string_view kName = "add";
  int64_t count;
  In x, y;
  Out out;
  auto operands() { return std::tie(x, y, out); }
};

struct Gelu {
  static constexpr std::string_view kName = "gelu";
  int64_t count;
  In x;
  Out out;
  auto operands() { return std::tie(x, out); }
};

struct GeluBackward {
  static constexpr std::string_view kName = "gelu_backward";
  int64_t count;
  In d_out, x;
  Out d_x;
  auto operands() { return std::tie(d_out, x, d_x); }
};

struct SwiGlu {
  static constexpr std::string_view kName = "swiglu";
  MatrixShape shape;
  In x, scales;
  Out out;
  auto operands() { return std::tie(x, scales, out); }
};

struct SwiGluBackward {
  static constexpr std::string_view kName = "swiglu_backward";
  MatrixShape shape;
  In d_out, x, scales;
  Out d_x, d_scales;
  auto operands() { return std::tie(d_out, x, scales, d_x, d_scales); }
};

struct Rotary {
  static constexpr std::string_view kName = "rotary";
  RotaryShape shape;
  In qkv, first_visible, query_weight, key_weight;
  Out out;
  auto operands() { return std::tie(qkv, first_visible, query_weight, key_weight, out); }
};

struct RotaryBackward {
  static constexpr std::string_view kName = "rotary_backward";
  RotaryShape shape;
  In d_out, qkv, first_visible, query_weight, key_weight;
  Out d_qkv;
  InOut d_query_weight, d_key_weight;
  Scratch scratch;
  auto operands() {
    return std::tie(d_out, qkv, first_visible, query_weight, key_weight, d_qkv, d_query_weight, d_key_weight, scratch);
  }
};

struct BlockDiagonal {
  static constexpr std::string_view kName = "block_diagonal";
  BlockDiagonalShape shape;
  In stacked;
  Out out;
  auto operands() { return std::tie(stacked, out); }
};

struct BlockDiagonalBackward {
  static constexpr std::string_view kName = "block_diagonal_backward";
  BlockDiagonalShape shape;
  In d_out;
  InOut d_stacked;
  auto operands() { return std::tie(d_out, d_stacked); }
};

struct PutRows {
  static constexpr std::string_view kName = "put_rows";
  IdList list;
  int64_t width;
  In rows;
  InOut table;
  auto operands() { return std::tie(rows, table); }
};

struct FindIds {
  static constexpr std::string_view kName = "find_ids";
  IdList list;
  int64_t rows;
  In ids;
  Out out;
  auto operands() { return std::tie(ids, out); }
};

struct Route {
  static constexpr std::string_view kName = "route";
  RoutingShape shape;
  In logits;
  Out probabilities, choices, places, sources, scales, offsets;
  Scratch scratch;
  auto operands() { return std::tie(logits, probabilities, choices, places, sources, scales, offsets, scratch); }
};

struct RouteBackward {
  static constexpr std::string_view kName = "route_backward";
  RoutingShape shape;
  In probabilities, choices, places, d_scales, lengths, pressure;
  Out d_logits;
  auto operands() { return std::tie(probabilities, choices, places, d_scales, lengths, pressure, d_logits); }
};

struct GroupedMatmul {
  static constexpr std::string_view kName = "grouped_matmul";
  GroupedShape shape;
  In a, b, sources, offsets;
  Out out;
  Scratch scratch;
  auto operands() { return std::tie(a, b, sources, offsets, out, scratch); }
};

struct GroupedMatmulAdd {
  static constexpr std::string_view kName = "grouped_matmul_add";
  GroupedShape shape;
  In a, b, a_sources, b_sources, offsets;
  Sum sum;
  Scratch scratch;
  auto operands() { return std::tie(a, b, a_sources, b_sources, offsets, sum, scratch); }
};

struct Combine {
  static constexpr std::string_view kName = "combine";
  CombineShape shape;
  In rows, places, addend;
  Out out;
  auto operands() { return std::tie(rows, places, addend, out); }
};

struct Tally {
  static constexpr std::string_view kName = "tally";
  RoutingShape shape;
  In probabilities, choices, targets, before;
  Out tally, lengths;
  auto operands() { return std::tie(probabilities, choices, targets, before, tally, lengths); }
};

struct Balance {
  static constexpr std::string_view kName = "balance";
  BalanceShape shape;
  In tally, lengths, scalars;
  InOut totals;
  Out pressure;
  auto operands() { return std::tie(tally, lengths, scalars, totals, pressure); }
};

struct LoadSum {
  static constexpr std::string_view kName = "load_sum";
  MatrixShape shape;
  In before, tally;
  InOut load;
  auto operands() { return std::tie(before, tally, load); }
};

struct Attention {
  static constexpr std::string_view kName = "attention";
  AttentionShape shape;
  In qkv, first_visible;
  Out out, log_sum_exp;
  Scratch scratch;
  auto operands() { return std::tie(qkv, first_visible, out, log_sum_exp, scratch); }
};

struct AttentionBackward {
  static constexpr std::string_view kName = "attention_backward";
  AttentionShape shape;
  In qkv, first_visible, out, d_out, log_sum_exp;
  Out d_qkv;
  Scratch scratch;
  auto operands() { return std::tie(qkv, first_visible, out, d_out, log_sum_exp, d_qkv, scratch); }
};

struct VocabStatistics {
  static constexpr std::string_view kName = "vocab_statistics";
  VocabShape shape;
  In hidden, weight, targets;
  Out logits, log_sum_exp, target_logit;
  Scratch scratch;
  auto operands() { return std::tie(hidden, weight, targets, logits, log_sum_exp, target_logit, scratch); }
};

struct LossSum {
  static constexpr std::string_view kName = "loss_sum";
  int64_t rows;
  In targets, log_sum_exp, target_logit;
  InOut totals;
  auto operands() { return std::tie(targets, log_sum_exp, target_logit, totals); }
};

struct VocabGradients {
  static constexpr std::string_view kName = "vocab_gradients";
  VocabShape shape;
  In hidden, weight, targets, log_sum_exp, scalars;
  InOut logits;
  Out d_hidden;
  Sum d_weight;
  Scratch scratch;
  Out wide_d_hidden;
  auto operands() {
    return std::tie(hidden, weight, targets, log_sum_exp, scalars, logits, d_hidden, d_weight, scratch, wide_d_hidden);
  }
};

struct SquareSum {
  static constexpr std::string_view kName = "square_sum";
  int64_t count;
  In x;
  InOut totals;
  Scratch scratch;
  auto operands() { return std::tie(x, totals, scratch); }
};

struct LatchFailure {
  static constexpr std::string_view kName = "latch_failure";
  InOut totals, has_failed;
  auto operands() { return std::tie(totals, has_failed); }
};

struct AdamW {
  static constexpr std::string_view kName = "adamw";
  AdamWSettings settings;
  int64_t count, decayed;
  In scalars, totals, gradient;
  InOut master, first_moment, second_moment;
  InOut rounded;  // a skipped update leaves the old weights there
  auto operands() { return std::tie(scalars, totals, gradient, master, first_moment, second_moment, rounded); }
};

struct AdafactorSums {
  static constexpr std::string_view kName = "adafactor_sums";
  AdafactorShape shape;
  In gradient, master;
  Out sums;
  Scratch scratch;
  auto operands() { return std::tie(gradient, master, sums, scratch); }
};

struct AdafactorAverages {
  static constexpr std::string_view kName = "adafactor_averages";
  AdafactorShape shape;
  AdafactorSettings settings;
  In scalars, totals, gradient, sums;
  InOut averages;
  Out update_squares;
  Scratch scratch;
  auto operands() { return std::tie(scalars, totals, gradient, sums, averages, update_squares, scratch); }
};

struct AdafactorApply {
  static constexpr std::string_view kName = "adafactor_apply";
  AdafactorShape shape;
  AdafactorSettings settings;
  In scalars, totals, gradient, sums, averages, update_squares;
  InOut master, rounded;
  auto operands() { return std::tie(scalars, totals, gradient, sums, averages, update_squares, master, rounded); }
};

// The rest come from the planner.

struct Ascend {
  static constexpr std::string_view kName = "ascend";
  int64_t count;
  double rho;
  In totals, gradient, master;
  Out out, rounded;
  auto operands() { return std::tie(totals, gradient, master, out, rounded); }
};

// Collectives. Every rank runs the same ones in the same order.

struct AllReduce {
  static constexpr std::string_view kName = "all_reduce";
  DType dtype;
  InOut data;
  auto operands() { return std::tie(data); }
};

// Rank r gets the r-th part of the sum.
struct ReduceScatter {
  static constexpr std::string_view kName = "reduce_scatter";
  DType dtype;
  In whole;
  Out part;
  auto operands() { return std::tie(whole, part); }
};

struct AllGather {
  static constexpr std::string_view kName = "all_gather";
  In part;
  Out whole;
  auto operands() { return std::tie(part, whole); }
};

struct SliceIds {
  static constexpr std::string_view kName = "slice_ids";
  int64_t rows;
  int32_t first, count;
  In ids;
  Out out;
  auto operands() { return std::tie(ids, out); }
};

struct VocabMerge {
  static constexpr std::string_view kName = "vocab_merge";
  int64_t rows, slices;
  In parts;
  Out log_sum_exp, target_logit;
  auto operands() { return std::tie(parts, log_sum_exp, target_logit); }
};

struct Narrow {
  static constexpr std::string_view kName = "narrow";
  int64_t count;
  In from;
  Out to;
  auto operands() { return std::tie(from, to); }
};

struct Fill {
  static constexpr std::string_view kName = "fill";
  std::byte value;
  Out out;
  auto operands() { return std::tie(out); }
};

struct Copy {
  static constexpr std::string_view kName = "copy";
  In from;
  Out to;
  auto operands() { return std::tie(from, to); }
};

// The caller writes the step's tokens, targets and scalars.
struct Feed {
  static constexpr std::string_view kName = "feed";
  Out batch;
  auto operands() { return std::tie(batch); }
};

// The caller reads the totals: in training, those of the step before, unless it has already.
struct Report {
  static constexpr std::string_view kName = "report";
  In totals;
  auto operands() { return std::tie(totals); }
};

struct GuardCheck {
  static constexpr std::string_view kName = "guard_check";
  In gap;
  InOut damaged;
  auto operands() { return std::tie(gap, damaged); }
};

// The caller fails the run if any buffer's count of damaged bytes is above zero.
struct GuardReport {
  static constexpr std::string_view kName = "guard_report";
  In damaged;
  auto operands() { return std::tie(damaged); }
};

}  // namespace op

using Op =
    std::variant<op::Matmul, op::MatmulGelu, op::MatmulGeluBackward, op::MatmulAdd, op::ColumnSum, op::Embedding,
                 op::EmbeddingBackward, op::Norm, op::NormBackward, op::Add, op::Gelu, op::GeluBackward, op::SwiGlu,
                 op::SwiGluBackward, op::Rotary, op::RotaryBackward, op::BlockDiagonal, op::BlockDiagonalBackward,
                 op::PutRows, op::FindIds, op::Route, op::RouteBackward, op::GroupedMatmul, op::GroupedMatmulAdd,
                 op::Combine, op::Tally, op::Balance, op::LoadSum, op::Attention, op::AttentionBackward,
                 op::VocabStatistics, op::LossSum, op::VocabGradients, op::SquareSum, op::LatchFailure, op::AdamW,
                 op::AdafactorSums, op::AdafactorAverages, op::AdafactorApply, op::Ascend, op::AllReduce,
                 op::ReduceScatter, op::AllGather, op::SliceIds, op::VocabMerge, op::Narrow, op::Fill, op::Copy,
                 op::Feed, op::Report, op::GuardCheck, op::GuardReport>;

// The operands of an op that are in use, in the order of their declaration.
template <class SpanType>
class OperandList {
 public:
  struct Entry {
    SpanType& span() const { return *pointer; }
    bool reads() const { return access != Access::write; }
    bool writes() const { return access != Access::read; }
    SpanType* pointer;
    Access access;
  };
  static constexpr size_t kCapacity = 12;

  void add(SpanType& span, Access access) {
    if (span) entries_[size_++] = {&span, access};
  }
  const Entry* begin() const { return entries_.data(); }
  const Entry* end() const { return entries_.data() + size_; }

 private:
  std::array<Entry, kCapacity> entries_;
  size_t size_ = 0;
};

OperandList<Span> operands(Op& op);
OperandList<const Span> operands(const Op& op);

// Null for an op that takes no scratch.
Span* scratch_of(Op& op);
const Span* scratch_of(const Op& op);

// Null for an op that adds to no op::Sum.
op::Sum* sum_of(Op& op);
const op::Sum* sum_of(const Op& op);

std::string_view name_of(const Op& op);
bool is_collective(const Op& op);

// The FLOPs of the op's products as the maths needs them: no padding, the causal half of attention, nothing twice.
double product_flops(const Op& op);

// The bytes that the op moves between memory and the cores, if each pass over a tensor takes it once: an update counts
// twice, a table by the rows that are looked up, and scratch for nothing. It is a floor, as no cache holds everything.
double moved_bytes(const Op& op);

}  // namespace snug
