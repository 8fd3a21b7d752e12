#include "plan/placement/residencies.hpp"

#include <map>
#include <utility>

namespace snug {

std::vector<ParameterPlace> places_in(const std::vector<GroupBuffers>& groups, size_t parameters) {
  std::vector<ParameterPlace> places(parameters);
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const auto& member : groups[group].group.members) places[member.parameter] = {group, member.offset};
  }
  return places;
}

std::vector<Residency> find_residencies(const VisitedGraph& graph, const std::vector<ParameterPlace>& places,
                                        const std::function<bool(size_t group)>& is_streamed) {
  std::vector<Residency> residencies;
  std::map<std::pair<size_t, bool>, size_t> latest;
  const auto use = [&](size_t group, bool is_gradient, size_t visit) {
    const auto [entry, is_first] = latest.try_emplace({group, is_gradient}, residencies.size());
    size_t earliest = 0;
    if (!is_first) {
      Residency& before = residencies[entry->second];
      if (visit <= before.last + 1 || !is_streamed(group)) {
        before.last = visit;
        return;
      }
      before.is_last = false;
      if (is_gradient) earliest = before.last + 1;  // it must have gone home first
      entry->second = residencies.size();
    }
    residencies.push_back({group, is_gradient, visit, visit, earliest, is_first, true});
  };
  for (const VisitedGraph::ParameterUse& one : graph.parameter_uses)
    use(places[one.parameter].group, one.is_gradient, one.visit);
  return residencies;
}

}  // namespace snug
