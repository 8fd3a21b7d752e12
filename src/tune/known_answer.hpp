// Matmuls whose answer is known. Comparing cuBLASLt's algorithms with each other misses a fault that they share, such
// as a split sum that leaves out the last few values of k.
#pragma once

#include <vector>

#include "ops/op.hpp"

namespace snug {

// `a` is all ones. `b` is one at the last n indices along k and zero elsewhere. So each element of `out` must be n.
struct KnownMatmul {
  Op op;  // its other inputs are to be zeros
  MatmulShape shape;
  Span a, b, out;
  Span slope_at;          // optional: GELU's input, which must be large enough for a derivative of 1
  Span a_scale, b_scale;  // only in FP8
};

// The matmuls that an op gives to cuBLASLt, on the op's own operands. Empty if there are none.
std::vector<KnownMatmul> known_matmuls(const Op& op);

}  // namespace snug
