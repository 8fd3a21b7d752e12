#pragma once

#include <vector>

#include "ops/op.hpp"

namespace snug {

// Fuses each matmul with a neighbouring GELU, GELU backward or bias gradient. This happens before planning, so that
// every policy runs the same ops and gets the same bits.
std::vector<Op> with_fused_matmuls(const std::vector<Op>& ops);

}  // namespace snug
