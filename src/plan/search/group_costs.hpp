// What each group of parameters takes under one placement.
#pragma once

#include "plan/placement/residencies.hpp"

namespace snug {

// Moving a group's weights to the device, or its gradient from it.
struct Transfer {
  double bytes = 0;  // whole, on the device, as the ops take them
  double bus_seconds = 0, network_seconds = 0, disk_seconds = 0;
  double converting_seconds = 0;  // on the device, if they travel in a narrower dtype
};

// On each tier that has a budget.
template <class T>
struct TierBytes {
  T device = 0, host = 0, disk = 0;
};

struct GroupCosts {
  Placement placement;
  // Whether it is the largest group of a visit, and the matmuls read it. One in NF4 is gone before the last of them.
  bool is_main;
  TierBytes<double> persistent_bytes;
  double gradient_home_bytes;  // on the device, unless they are persistent
  Transfer weights, gradient;

  // On the host.
  double update_seconds, rounding_seconds, ascent_seconds;
  double disk_update_seconds;
  double early_seconds;  // of the update: its first ops, which need not wait for the gradient's norm
  // On the device: zeroing the whole gradient, and what is saved on that and on reading the zeros where matmuls
  // overwrite it; and summing its squares.
  double zeroing_seconds, overwriting_saves, square_sum_seconds;
  double all_reduce_seconds;  // 0 unless every rank has the whole gradient
};

struct PlacementCosts {
  std::vector<GroupCosts> groups;
  std::vector<Residency> residencies;  // as if every group were streamed
  double update_seconds;               // on the compute stream
};

// Under the policy's offload, sharding, rounding and prefetch.
PlacementCosts placement_costs(const Request& request, const VisitedGraph& graph,
                               const std::vector<ParameterGroup>& groups, const Policy& policy);

}  // namespace snug
