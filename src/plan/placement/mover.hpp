// Moves a group's weights or gradient between homes. Offload, sharding and dtype conversion are all this one routine.
#pragma once

#include "plan/passes/writer.hpp"

namespace snug {

// A buffer for the group's weights or gradient. On the host it is pinned, so that the card can copy it.
Buffer buffer_for(const PlanWriter& writer, const ParameterGroup& group, const char* what, Kind kind, const Home& home);

// Writes the ops that bring `from` to the home `to`, and returns it there: in `into`, or else in a new buffer. If it is
// at that home already, nothing is written. Sharding a gradient sums it over the ranks.
Span move_to(PlanWriter& writer, const ParameterGroup& group, Span from, const Home& to, const Span& into = {});

// This rank's range of a whole buffer.
inline Span own_part(const Span& whole, const Rank& rank) {
  const auto [first, count] = rank.share(whole.elements());
  return whole.slice(first, count);
}

}  // namespace snug
