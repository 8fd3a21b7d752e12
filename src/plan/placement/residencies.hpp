#pragma once

#include <functional>

#include "plan/placement/gradient_zeroing.hpp"

namespace snug {

// The visits of a wave, both included, for which a group's weights or gradient stay on the device.
struct Residency {
  size_t group;
  bool is_gradient;
  size_t first, last;
  size_t earliest;         // the visit before which it cannot be fetched
  bool is_first, is_last;  // of the group's residencies of this kind in a wave
};

// Of each of the graph's parameters.
std::vector<ParameterPlace> places_in(const std::vector<GroupBuffers>& groups, size_t parameters);

// In the order of their first use. A group that is streamed leaves between any two uses that are not in adjacent
// visits, and any other has one residency of each kind.
std::vector<Residency> find_residencies(const VisitedGraph& graph, const std::vector<ParameterPlace>& places,
                                        const std::function<bool(size_t group)>& is_streamed);

}  // namespace snug
