// Lower bounds on a policy's time and memory, from sums over its visits and groups. They take a thousandth of the time
// that scheduling the policy does, so the search schedules only the few policies that the bounds cannot rule out.
//
// A bound leaves out whatever it does not know of. That makes the search slower, but never wrong.
#pragma once

#include <map>
#include <tuple>

#include "plan/search/group_costs.hpp"
#include "plan/search/visit_costs.hpp"

namespace snug {

using Bytes = TierBytes<int64_t>;

class Bounds {
 public:
  explicit Bounds(const Request& request);

  const Graph& graph() const { return graph_; }
  const std::vector<ParameterGroup>& groups() const { return groups_; }

  // The largest sum of live buffers on each tier.
  Bytes least_bytes(const Policy& policy);
  // Of the timeline's estimate, without its price of host memory.
  double least_seconds(const Policy& policy);
  // Holds for any offload, waves and sharding, and for more recompute.
  double least_compute_seconds(const Policy& policy);

 private:
  const ModelCosts& model_under(const Policy& policy);
  // With that offload for all groups.
  const PlacementCosts& costs_under(const Policy& policy, Offload offload);
  std::vector<const GroupCosts*> groups_under(const Policy& policy);

  const Request& request_;
  VisitedGraph graph_;  // of one sequence
  std::vector<ParameterGroup> groups_;
  std::map<std::pair<bool, int64_t>, ModelCosts> models_;  // by the policy's keeps_fp8_weights and mlp_tiles
  std::map<std::tuple<Offload, Shard, bool, bool>, PlacementCosts> placements_;
};

}  // namespace snug
