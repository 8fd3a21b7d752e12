#include "plan/passes/visits.hpp"

#include <utility>

namespace snug {

VisitedGraph::VisitedGraph(Graph graph) : Graph(std::move(graph)), uses(storages.size()) {
  const size_t last = stages.size() - 1;
  for (size_t stage = 0; stage <= last; ++stage) visits.push_back({stage, true, stage == last});
  for (size_t stage = last; stage-- > 0;) {
    if (!stages[stage].backward.empty()) visits.push_back({stage, false, true});
  }
  for (int visit = 0; visit < std::ssize(visits); ++visit) {
    visits[visit].for_each_op(*this, [&](const Op& op) {
      for (const auto& operand : operands(op)) {
        const Span& span = operand.span();
        Uses& of_storage = uses[span.buffer];
        if (const Storage& storage = storages[span.buffer]; storage.parameter >= 0 && of_storage.last != visit) {
          const bool is_gradient = storage.role == Role::gradient;
          const bool sums_all = is_gradient && &span == accumulator_of(op) && span.bytes == storage.bytes();
          parameter_uses.push_back(
              {static_cast<size_t>(visit), storage.parameter, is_gradient, sums_all ? span.elements() : 0});
        }
        if (of_storage.first < 0) of_storage.first = visit;
        of_storage.last = visit;
      }
    });
  }
}

}  // namespace snug
