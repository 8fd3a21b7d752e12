#pragma once

#include "base/units.hpp"
#include "ops/muon.hpp"

namespace snug::cuda {

// Where each part of Newton-Schulz's scratch begins, in bytes. A second X comes first.
struct NewtonSchulzScratch {
  static constexpr int64_t kMostParts = 1024;  // of the sum of squares, a float each
  static constexpr int64_t kAlignment = 256;

  explicit NewtonSchulzScratch(const NewtonSchulzShape& shape)
      : gram(round_up(shape.elements() * size_of(DType::bf16), kAlignment)),
        polynomial(gram + round_up(shape.shorter() * shape.shorter() * size_of(DType::bf16), kAlignment)),
        parts(2 * polynomial - gram),
        workspace(parts + kMostParts * size_of(DType::f32)) {}

  int64_t gram, polynomial, parts;
  int64_t workspace;  // cuBLASLt's
};

}  // namespace snug::cuda
