#include "graph/matvec.hpp"

#include <span>
#include <utility>

namespace snug {
namespace {

// Each of the joined matrices has its own scales and tables. The spans refer to the weight's packed bytes.
void append_nf4_matvecs(const op::Matmul<>& matmul, std::span<const Parameter> parts, std::vector<Op>& ops) {
  int64_t byte = 0, row = 0;
  for (const Parameter& part : parts) {
    const Nf4Layout layout = part.nf4.value();
    const int64_t rows = layout.elements / matmul.shape.k;
    const auto own = [&](const Span& all) { return all ? all.slice(row, rows) : Span{}; };
    ops.emplace_back(op::Nf4MatVec<>{{rows, matmul.shape.k},
                                     layout,
                                     matmul.a,
                                     Span{matmul.b.buffer, DType::bytes, byte, layout.bytes()},
                                     own(matmul.bias),
                                     own(matmul.addend),
                                     own(matmul.out)});
    byte += layout.bytes();
    row += rows;
  }
}

// Whether the op may read this operand in bf16, or from a copy that costs little beside the op itself.
bool is_matrix_of_a_layer(const Op& op, const Span& operand) {
  if (const auto* matmul = std::get_if<op::Matmul<>>(&op)) return &operand == &matmul->b && matmul->shape.b_transposed;
  if (const auto* matvec = std::get_if<op::MatVec<>>(&op)) return &operand == &matvec->weight;
  const auto* embedding = std::get_if<op::Embedding<>>(&op);
  return embedding != nullptr && &operand == &embedding->token_table;
}

std::vector<bool> weights_for_bf16(const Graph& graph) {
  std::vector<bool> chosen;
  for (const Storage& storage : graph.storages) {
    const Parameter* first = storage.role == Role::weight ? &graph.parameters[storage.parameter] : nullptr;
    chosen.push_back(first != nullptr && first->shape.size() == 2 && !first->nf4 &&
                     first->use != Parameter::Use::adapter);
  }
  for (const Stage& stage : graph.stages) {
    for (const Op& op : stage.forward) {
      for (const auto& operand : operands(op)) {
        if (!is_matrix_of_a_layer(op, operand.span())) chosen[operand.span().buffer] = false;
      }
    }
  }
  return chosen;
}

}  // namespace

void use_matvecs(Graph& graph) {
  for (Stage& stage : graph.stages) {
    for (const Op& op : std::exchange(stage.forward, {})) {
      const auto* o = std::get_if<op::Matmul<>>(&op);
      const bool has_one_row = o != nullptr && o->shape.m == 1 && o->shape.b_transposed;
      const Storage* weight = has_one_row ? &graph.storages[o->b.buffer] : nullptr;
      const bool is_nf4 = weight != nullptr && weight->role == Role::weight && graph.parameter_at(o->b).nf4;
      if (is_nf4 && o->shape.k % kNf4Block == 0 && o->shape.k <= kMostNf4MatVecColumns) {
        append_nf4_matvecs(*o, std::span(graph.parameters).subspan(weight->parameter, weight->parameters),
                           stage.forward);
      } else if (has_one_row && o->a.dtype == DType::f32) {
        stage.forward.emplace_back(
            op::MatVec<>{{o->shape.n, o->shape.k}, o->a, Span(o->b), o->bias, o->addend, o->out});
      } else {
        stage.forward.push_back(op);
      }
    }
  }
}

void keep_matrices_in_bf16(Graph& graph) {
  const std::vector<bool> chosen = weights_for_bf16(graph);
  for (size_t id = 0; id < chosen.size(); ++id) {
    if (chosen[id]) graph.storages[id].dtype = DType::bf16;
  }
  for (Stage& stage : graph.stages) {
    for (Op& op : std::exchange(stage.forward, {})) {
      for (const auto& operand : operands(op)) {
        Span& span = operand.span();
        if (!chosen[span.buffer]) continue;
        span = {span.buffer, DType::bf16, span.offset / 2, span.bytes / 2};
        if (operand.takes(DType::bf16, DType::f32)) continue;
        const Span copy =
            graph.add({graph.storages[span.buffer].name + " (widened)", Role::scratch, DType::f32, 1, span.elements()});
        stage.forward.emplace_back(op::Convert<>{span.elements(), span, copy});
        span = copy;
      }
      stage.forward.push_back(op);
    }
  }
}

}  // namespace snug
