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
        Uses& of_storage = uses[operand.span().buffer];
        if (of_storage.first < 0) of_storage.first = visit;
        of_storage.last = visit;
      }
    });
  }
}

}  // namespace snug
