#pragma once

#include "plan/passes/graph_cache.hpp"
#include "plan/passes/writer.hpp"

namespace snug {

// Writes the instructions of each of the request's modes. Training uploads the batch, runs each wave of micro-batches
// forward and backward, updates the weights and downloads the totals. The other modes only run forward. Buffers have no
// lifetimes or offsets yet. With `notes`, the instructions are noted there and not kept in the plan.
Plan schedule_step(const Request& request, const Policy& policy, GraphCache& graphs, InstructionNotes* notes = nullptr);

}  // namespace snug
