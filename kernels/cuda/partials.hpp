// How the kernels that sum across blocks divide their work. Each block leaves a partial sum in scratch, and a second
// kernel adds those in a fixed order. The bounds here size that scratch, whatever the card.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/units.hpp"
#include "ops/embedding.hpp"
#include "ops/optimizer.hpp"

namespace snug::cuda {

inline constexpr int64_t kMostSquareSumParts = 2048;

constexpr int64_t column_sum_parts(int64_t rows) { return std::min<int64_t>(ceil_div(rows, 64), 128); }

constexpr int64_t most_norm_parts(int64_t rows) { return std::min<int64_t>(rows, 256); }

inline constexpr int64_t kMostRotaryParts = 64;  // for each head

// embedding_backward's scratch: two buffers of sort keys, then one row of sums for each tile of sorted tokens.
struct EmbeddingScratch {
  static constexpr int kTile = 32;
  static constexpr int64_t kMostTokens = (1 << 28) - 1;

  constexpr explicit EmbeddingScratch(const EmbeddingShape& shape)
      : tiles(ceil_div(shape.sequences * shape.length, kTile)),
        key_bytes(tiles * kTile * int64_t{sizeof(uint64_t)}),
        bytes(2 * key_bytes + tiles * shape.width * int64_t{sizeof(float)}) {}

  int64_t tiles, key_bytes, bytes;
};

// Adafactor's blocks each take a tile: a strip of columns, of a slab of the rows that the range touches.
struct AdafactorTiles {
  static constexpr int kStripColumns = 256;
  static constexpr int kGroupRows = 8;  // what a warp takes at a time
  static constexpr int kWarps = 8;
  static constexpr int kMostSlabs = 256;

  constexpr explicit AdafactorTiles(const AdafactorShape& shape)
      : first_row(shape.first / shape.columns),
        rows(shape.count == 0 ? 0 : ceil_div(shape.first + shape.count, shape.columns) - first_row),
        padded_rows(round_up(rows, kGroupRows)),
        slab_rows(round_up(std::max<int64_t>(ceil_div(rows, kMostSlabs), 1), int64_t{kWarps} * kGroupRows)),
        slabs(ceil_div(rows, slab_rows)),
        strips(ceil_div(shape.columns, kStripColumns)),
        row_partials(strips * padded_rows),
        column_partials(slabs * shape.columns) {}

  int64_t first_row, rows, padded_rows;
  int64_t slab_rows, slabs, strips;
  int64_t row_partials, column_partials;  // adafactor_sums' scratch holds these, then a float for each tile
};

}  // namespace snug::cuda
