#pragma once

#include <vector>

#include "ops/op.hpp"

namespace snug {

// Joins each product with a neighbour that can ride on it: GELU, GELU's backward pass, or a bias's gradient.
// It comes before any planning, so that every policy runs the same ops and gets the same bits.
std::vector<Op> with_fused_matmuls(const std::vector<Op>& ops);

}  // namespace snug
