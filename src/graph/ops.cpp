#include "graph/ops.hpp"

#include <algorithm>

#include "base/overloaded.hpp"

namespace snug {
namespace {

template <class SpanType>
OperandList<SpanType> list_operands(Op& op) {
  OperandList<SpanType> list;
  const auto add_all = [&](auto&... operand) {
    static_assert(sizeof...(operand) <= OperandList<SpanType>::kCapacity);
    (list.add(operand, operand.access), ...);
  };
  std::visit([&](auto& one) { std::apply(add_all, one.operands()); }, op);
  return list;
}

double one_product(const MatmulShape& s) { return 2.0 * s.m * s.n * s.k; }
double one_product(const GroupedShape& s) { return 2.0 * s.rows * s.n * s.k; }
double one_product(const VocabShape& s) { return 2.0 * s.rows * s.vocab * s.width; }
double one_product(const AttentionShape& s) {
  return 1.0 * s.sequences * s.heads * s.length * (s.length + 1) * s.head_size;
}

}  // namespace

OperandList<Span> operands(Op& op) { return list_operands<Span>(op); }
OperandList<const Span> operands(const Op& op) { return list_operands<const Span>(const_cast<Op&>(op)); }

Span* scratch_of(Op& op) {
  return std::visit(
      [](auto& one) -> Span* {
        if constexpr (requires { one.scratch; }) return &one.scratch;
        return nullptr;
      },
      op);
}

const Span* scratch_of(const Op& op) { return scratch_of(const_cast<Op&>(op)); }

op::Sum* sum_of(Op& op) {
  return std::visit(Overloaded{[](op::MatmulAdd& o) { return &o.sum; }, [](op::GroupedMatmulAdd& o) { return &o.sum; },
                               [](op::VocabGradients& o) { return o.d_weight ? &o.d_weight : nullptr; },
                               [](auto&) -> op::Sum* { return nullptr; }},
                    op);
}

const op::Sum* sum_of(const Op& op) { return sum_of(const_cast<Op&>(op)); }

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& one) { return one.kName; }, op);
}

bool is_collective(const Op& op) {
  return std::holds_alternative<op::AllReduce>(op) || std::holds_alternative<op::ReduceScatter>(op) ||
         std::holds_alternative<op::AllGather>(op);
}

double product_flops(const Op& op) {
  return std::visit(Overloaded{[](const op::Matmul& o) { return one_product(o.shape); },
                               [](const op::MatmulGelu& o) { return one_product(o.shape); },
                               [](const op::MatmulGeluBackward& o) { return one_product(o.shape); },
                               [](const op::MatmulAdd& o) { return one_product(o.shape); },
                               [](const op::GroupedMatmul& o) { return one_product(o.shape); },
                               [](const op::GroupedMatmulAdd& o) { return one_product(o.shape); },
                               [](const op::Attention& o) { return 2 * one_product(o.shape); },
                               [](const op::AttentionBackward& o) { return 4 * one_product(o.shape); },
                               [](const op::VocabStatistics& o) { return one_product(o.shape); },
                               [](const op::VocabGradients& o) { return (o.d_weight ? 2 : 1) * one_product(o.shape); },
                               [](const auto&) { return 0.0; }},
                    op);
}

double moved_bytes(const Op& op) {
  int64_t bytes = 0;
  for (const auto& operand : operands(op)) bytes += operand.span().bytes * (operand.reads() + operand.writes());
  if (const Span* scratch = scratch_of(op)) bytes -= scratch->bytes;
  const auto unread = [](const Span& table, int64_t looked_up) {
    return std::max<int64_t>(table.bytes - looked_up, 0);
  };
  std::visit(Overloaded{[&](const op::Embedding& o) {
                          bytes -= unread(o.token_table, o.out.bytes) + unread(o.position_table, o.out.bytes);
                        },
                        [&](const op::EmbeddingBackward& o) {
                          const int64_t rows = o.shape.sequences * o.shape.length * o.shape.width * size_of(DType::f32);
                          bytes -= 2 * (unread(o.d_token_table, rows) + unread(o.d_position_table, rows));
                        },
                        [&](const op::PutRows& o) { bytes = 2 * o.rows.bytes; },
                        // Each of its products reads the logits' gradient again.
                        [&](const op::VocabGradients& o) { bytes += (o.d_weight ? 2 : 1) * o.logits.bytes; },
                        // It never reads the bf16 copy.
                        [&](const op::AdamW& o) { bytes -= o.rounded.bytes; },
                        [&](const op::AdafactorApply& o) { bytes -= o.rounded.bytes; }, [](const auto&) {}},
             op);
  return static_cast<double>(bytes);
}

}  // namespace snug
