// The ops that only LoRA needs. Its other matmuls are the ordinary ones, or part of those in fused_matmul.hpp.
#pragma once

#include <algorithm>

#include "base/batch.hpp"
#include "base/units.hpp"
#include "ops/operand.hpp"

namespace snug {

// Up to three matrices of `columns` columns, stacked. Unused blocks have no rows.
struct BlockDiagonalShape {
  static constexpr int kMostBlocks = 3;
  int64_t blocks, columns;
  int64_t rows[kMostBlocks];
  float scale;
};

// The adapters of a layer with `columns` outputs. Adapter i adds to `count[i]` of them, from `first[i]` on.
struct AdapterShape {
  int64_t rows, columns;
  int64_t rank, blocks;
  int64_t first[BlockDiagonalShape::kMostBlocks], count[BlockDiagonalShape::kMostBlocks];
  float scale;
  KernelVariant kernel = {KernelVariant::Family::library};

  int64_t adapted_columns() const { return count[0] + count[1] + count[2]; }
};

// How snug's own CUDA kernel divides one adapter's part of d_out. A block takes a strip of columns of a slab of rows,
// and leaves `rank` partial sums in fp32 for each of its rows and each of its columns.
struct AdapterTiles {
  static constexpr int kStripColumns = 1024;
  static constexpr int kMostRank = 16;
  static constexpr int kStepRows = 16;
  static constexpr int kBlocks = 256;  // enough to fill a card. More would leave more partial sums

  AdapterTiles(int64_t rows, int64_t columns)
      : strips(ceil_div(columns, kStripColumns)),
        slab_rows(round_up(std::max<int64_t>(ceil_div(rows, std::max<int64_t>(kBlocks / strips, 1)), 256), kStepRows)),
        slabs(ceil_div(rows, slab_rows)),
        partial_rows(strips * rows + slabs * columns) {}

  int64_t strips, slab_rows, slabs;
  int64_t partial_rows;  // of `rank` sums each
};

// A few ids, none of them twice. kNoTarget stands for none.
struct IdList {
  static constexpr int kMost = 64;
  int32_t count;
  int32_t ids[kMost];
};

namespace op {

// Block i of `stacked`, times the scale, goes to its own rows and to the i-th `columns` columns. The rest is zero.
template <class T = Planned>
struct BlockDiagonal {
  static constexpr OpInfo kInfo{"block_diagonal"};
  BlockDiagonalShape shape;
  In<T> stacked;  // [all rows, columns]
  Out<T> out;     // [all rows, blocks * columns]
};

// The backward pass of out = low * transpose(BlockDiagonal of `stacked`). For each adapter, with its own columns of
// d_out and low and its own rows of `stacked`:
//   d_low = scale * d_out * stacked
//   d_stacked += scale * transpose(d_out) * low
template <class T = Planned>
struct AdapterBackward {
  static constexpr OpInfo kInfo{"adapter_backward", OpKind::matmul};
  AdapterShape shape;
  In<T> d_out;                // [rows, columns]
  In<T> stacked;              // [adapted columns, rank]
  In<T> low;                  // [rows, blocks * rank]
  Out<T> d_low;               // [rows, blocks * rank]
  InOut<T, float> d_stacked;  // +=
  Scratch<T> scratch;
  double flops() const { return 4.0 * shape.rows * shape.adapted_columns() * shape.rank; }

  // The library reads d_out twice. snug's own kernel reads its adapted columns once, but its partial sums are too many
  // to leave out.
  int64_t extra_bytes() const {
    if (shape.kernel.family == KernelVariant::Family::library) return d_out.bytes;
    int64_t bytes = d_out.bytes / shape.columns * (shape.adapted_columns() - shape.columns);
    for (int64_t block = 0; block < shape.blocks; ++block)
      bytes += 2 * AdapterTiles(shape.rows, shape.count[block]).partial_rows * shape.rank * size_of(DType::f32);
    return bytes;
  }
};

// table[list.ids[i]] = rows[i]
template <class T = Planned>
struct PutRows {
  static constexpr OpInfo kInfo{"put_rows"};
  IdList list;
  int64_t width;
  In<T> rows;  // [list.count, width]
  InOut<T> table;
  int64_t extra_bytes() const { return rows.bytes - 2 * table.bytes; }  // it only writes those rows
};

// Maps each id to its index in the list, or to list.count if it is not listed. kNoTarget is unchanged.
template <class T = Planned>
struct FindIds {
  static constexpr OpInfo kInfo{"find_ids"};
  IdList list;
  int64_t rows;
  In<T, int32_t> ids;
  Out<T, int32_t> out;
};

}  // namespace op
}  // namespace snug
