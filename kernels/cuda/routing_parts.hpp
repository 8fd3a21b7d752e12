#pragma once

#include "base/units.hpp"
#include "ops/experts.hpp"

namespace snug::cuda {

// The counting sort cuts the tokens into parts by their number alone. Its scratch holds a weight for each of a token's
// choices, then a count for each expert and part, then one for each expert.
struct RoutingParts {
  static constexpr int64_t kMostParts = 512;
  static constexpr int64_t kTokenMultiple = 32;
  static constexpr int64_t kMostRows = int64_t{1} << 30;  // rows are counted in 32 bits, with room past the end

  constexpr explicit RoutingParts(const RoutingShape& shape)
      : tokens(shape.sequences * shape.length),
        rows(tokens * shape.top_k),
        part_tokens(round_up(ceil_div(tokens, kMostParts), kTokenMultiple)),
        parts(ceil_div(tokens, part_tokens)),
        bytes((rows + shape.experts * (parts + 1)) * int64_t{sizeof(int32_t)}) {}

  int64_t tokens, rows, part_tokens, parts, bytes;
};

}  // namespace snug::cuda
