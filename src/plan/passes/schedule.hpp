#pragma once

#include "plan/passes/graph_cache.hpp"
#include "plan/passes/writer.hpp"

namespace snug {

// Writes the instructions of each of the request's modes. In training the batch comes in, each wave of micro-batches
// passes forward and backward, the weights are updated, and the totals go out. The other modes only pass forward.
// Buffers have no lifetimes or offsets yet. With `notes`, the instructions go there and not into the plan.
Plan schedule_step(const Request& request, const Policy& policy, GraphCache& graphs, InstructionNotes* notes = nullptr);

}  // namespace snug
