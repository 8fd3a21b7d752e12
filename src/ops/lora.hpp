// The ops that only LoRA needs. Its matmuls are the ordinary ones.
#pragma once

#include "base/batch.hpp"
#include "ops/operand.hpp"

namespace snug {

// Up to three matrices of `columns` columns, stacked. Unused blocks have no rows.
struct BlockDiagonalShape {
  static constexpr int kMostBlocks = 3;
  int64_t blocks, columns;
  int64_t rows[kMostBlocks];
  float scale;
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

template <class T = Planned>
struct BlockDiagonalBackward {
  static constexpr OpInfo kInfo{"block_diagonal_backward"};
  BlockDiagonalShape shape;
  In<T, float> d_out;
  InOut<T, float> d_stacked;  // +=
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
