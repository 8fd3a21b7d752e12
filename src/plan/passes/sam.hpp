// Sharpness-aware minimization, as two forward-backward passes. The first finds the gradient at the weights.
// The second takes the step's gradient at weights that have moved uphill along it. The master weights never move
// uphill.
#pragma once

#include "plan/placement/parameter_stager.hpp"

namespace snug {

PassBuffers sam_first_pass(PlanWriter& writer, const std::vector<GroupBuffers>& groups);

// `gradients` and `totals` are those that the first pass left.
PassBuffers sam_second_pass(PlanWriter& writer, const std::vector<GroupBuffers>& groups, std::vector<Span> gradients,
                            const PerTier<Span>& totals);

// The second pass overwrites the copies of the weights, and an update that is skipped would leave them so.
void restore_weight_copies(PlanWriter& writer, const std::vector<GroupBuffers>& groups);

}  // namespace snug
