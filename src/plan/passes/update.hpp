#pragma once

#include "plan/passes/writer.hpp"

namespace snug {

// Writes the optimizer's ops for each trained group, on the tier that holds its state.
void write_update(PlanWriter& writer, const std::vector<GroupBuffers>& groups, const PerTier<Span>& scalars,
                  const PerTier<Span>& totals);

}  // namespace snug
