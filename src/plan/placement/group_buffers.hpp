#pragma once

#include "plan/passes/writer.hpp"
#include "plan/policy.hpp"

namespace snug {

// Gives each group of parameters the homes that the policy asks for, and its buffers there.
std::vector<GroupBuffers> place_groups(PlanWriter& writer, const Policy& policy, const Graph& graph,
                                       const std::vector<ParameterGroup>& groups);

}  // namespace snug
