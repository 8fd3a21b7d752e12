#pragma once

#include "ops/op.hpp"

namespace snug {

// How many kernel launches an op counts as. Most ops make one or a few, and count as one. Newton-Schulz loops over its
// matrices, which with experts are hundreds: two kernels normalize each, and every iteration is three matmuls.
inline int64_t launches_of(const Op& op) {
  const auto* newton_schulz = std::get_if<op::NewtonSchulz<>>(&op);
  return newton_schulz == nullptr ? 1 : newton_schulz->shape.matrices * (2 + 3 * NewtonSchulzShape::kIterations);
}

}  // namespace snug
