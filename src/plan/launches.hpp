#pragma once

#include "base/units.hpp"
#include "ops/op.hpp"

namespace snug {

// Roughly. From 128 MiB of fp32 dQ on, a card runs attention's backward pass on some four subsets of the heads, with
// two kernels for each chunk of queries. The fewer the heads, the more chunks it takes to fill the card.
inline int64_t attention_backward_launches(const AttentionShape& shape) {
  const int64_t columns = shape.sequences * shape.heads * round_up(shape.head_size, 64);
  if (columns * shape.length * size_of(DType::f32) < 128 * kMiB) return 1;
  constexpr int64_t kSubsets = 4, kColumnsForOneChunk = int64_t{352} * 128;
  return 2 * kSubsets * ceil_div(kColumnsForOneChunk, columns);
}

// How many kernel launches an op counts as. Most ops make one or a few, and count as one. Newton-Schulz loops over its
// matrices, which with experts are hundreds: two kernels normalize each, and every iteration is three matmuls.
inline int64_t launches_of(const Op& op) {
  if (const auto* attention = std::get_if<op::AttentionBackward<>>(&op))
    return attention_backward_launches(attention->shape);
  const auto* newton_schulz = std::get_if<op::NewtonSchulz<>>(&op);
  return newton_schulz == nullptr ? 1 : newton_schulz->shape.matrices * (2 + 3 * NewtonSchulzShape::kIterations);
}

}  // namespace snug
