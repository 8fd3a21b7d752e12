// Matmuls whose answer is known. Comparing cuBLASLt's algorithms with each other misses a fault that they share, such
// as a split sum that leaves out the last few values of k.
#pragma once

#include <vector>

#include "ops/op.hpp"

namespace snug {

// With `a` all ones, and `b` one in its last values of k and else zero, each element of `out` counts those values.
struct KnownMatmul {
  Op op;  // its other inputs are to be zeros
  MatmulShape shape;
  Span a, b, out;
  Span slope_at;  // optional: where GELU's slope is taken, which is to be far enough out for a slope of 1
};

// What an op asks of cuBLASLt, on its own operands. None if it asks nothing.
std::vector<KnownMatmul> known_matmuls(const Op& op);

}  // namespace snug
