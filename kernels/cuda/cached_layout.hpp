// How attention over a KV cache divides its work. It depends on the shape alone, and not on how full the cache is.
#pragma once

#include <algorithm>

#include "base/units.hpp"
#include "ops/attention.hpp"

namespace snug::cuda {

struct CachedTiling {
  static constexpr int kRows = 16;  // of a block: queries of one KV head, token by token
  static constexpr int kKeys = 64;  // of a tile

  // A few queries would not fill a card, so blocks also split the keys, as long as each can have 512.
  constexpr CachedTiling(const AttentionShape& shape, int64_t capacity)
      : row_tiles(ceil_div(shape.length * shape.heads / shape.kv_heads, kRows)),
        splits(std::min(ceil_div(256, row_tiles * shape.kv_heads),
                        ceil_div(shape.window > 0 ? std::min<int64_t>(shape.window, capacity) : capacity, 512))),
        parts(shape.length * shape.heads * splits) {}

  int64_t row_tiles, splits;
  int64_t parts;  // in scratch, each has a head's unnormalised output, and after all those its maximum and its sum
};

}  // namespace snug::cuda
