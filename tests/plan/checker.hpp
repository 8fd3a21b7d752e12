#pragma once

#include <string>

#include "plan/plan.hpp"

namespace snug::test {

// The first fault in three steps of the plan, or nothing. It reads the plan's data and the operands that its ops
// declare, and shares no code with the planner.
std::string find_fault(const Plan& plan);

// The kind, size, type and stream of each collective of a step, in order. All ranks must have the same list.
std::vector<std::string> list_collectives(const Plan& plan);

}  // namespace snug::test
