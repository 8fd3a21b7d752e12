#include "graph/nf4.hpp"

#include <map>
#include <span>
#include <utility>

namespace snug {
namespace {

std::span<const Parameter> parameters_in(const Graph& graph, const Storage& weight) {
  return std::span(graph.parameters).subspan(weight.parameter, weight.parameters);
}

// Neighbours of one size, such as the experts' matrices, share an op.
void append_expansion(std::span<const Parameter> parts, const Span& packed, const Span& out, std::vector<Op>& ops) {
  int64_t byte = 0, element = 0;
  for (auto part = parts.begin(); part != parts.end();) {
    const Nf4Layout layout = part->nf4.value();
    const auto end = std::find_if(part, parts.end(), [&](const Parameter& other) { return other.nf4 != layout; });
    const int64_t matrices = end - std::exchange(part, end);
    ops.emplace_back(op::Dequantize<>{matrices, layout, packed.part(byte, matrices * layout.bytes()),
                                      out.slice(element, matrices * layout.elements)});
    byte += matrices * layout.bytes();
    element += matrices * layout.elements;
  }
}

}  // namespace

void dequantize_weights(Graph& graph) {
  std::map<int32_t, Storage> expanded;  // by the weight's storage
  for (int32_t id = 0; id < std::ssize(graph.storages); ++id) {
    Storage& weight = graph.storages[id];
    if (weight.role != Role::weight || !graph.parameters[weight.parameter].nf4) continue;
    expanded[id] = {weight.name + " (expanded)", Role::scratch, weight.dtype, weight.rows, weight.columns};
    weight.dtype = DType::bytes;
    weight.rows = 1;
    weight.columns = 0;
    for (const Parameter& part : parameters_in(graph, weight)) weight.columns += part.nf4.value().bytes();
  }
  for (Stage& stage : graph.stages) {
    for (std::vector<Op>* ops : {&stage.forward, &stage.backward}) {
      for (Op& op : std::exchange(*ops, {})) {
        for (const auto& operand : operands(op)) {
          const auto found = expanded.find(operand.span().buffer);
          if (found == expanded.end() || operand.span().dtype == DType::bytes) continue;
          const Tensor out = graph.add(found->second);
          const Storage& weight = graph.storages[found->first];
          append_expansion(parameters_in(graph, weight), {.buffer = found->first, .bytes = weight.bytes()}, out, *ops);
          operand.span().buffer = out.buffer;
        }
        ops->push_back(op);
      }
    }
  }
}

}  // namespace snug
