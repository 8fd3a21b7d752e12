// From a model and a policy to a plan. Pure functions: no device is needed.
#pragma once

#include "plan/plan.hpp"
#include "plan/policy.hpp"
#include "plan/request.hpp"

namespace snug {

class GraphCache;

// A draft: the instructions and the buffers' lifetimes, with no offsets or waits yet.
Plan draft_plan(const Request& request, const Policy& policy);

// Enough to judge a policy, and several times quicker than a draft: its estimate, and its loops and buffers.
struct Cost {
  double seconds;
  Plan plan;  // with no instructions, names or parameters. It can be packed.
};
Cost cost_of(const Request& request, const Policy& policy, GraphCache& graphs);

// A draft with its buffers packed and its waits derived.
Plan make_plan(const Request& request, const Policy& policy);

}  // namespace snug
