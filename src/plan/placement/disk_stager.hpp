#pragma once

#include "plan/passes/writer.hpp"

namespace snug {

// Writes the update ops of a group whose state is on disk. The host runs each op on copies of its operands, while the
// disk writes the results of the op before and reads the inputs of the next. Master weights that an op writes are also
// rounded into the group's copy of them, so the ops must not name that copy.
void write_through_host(PlanWriter& writer, const GroupBuffers& kept, const std::vector<Op>& ops);

}  // namespace snug
