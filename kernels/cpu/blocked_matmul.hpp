// A single-threaded matmul on packed blocks. Every element is summed in the same order wherever it lies, so its
// bits depend neither on its neighbours nor on how the result is cut up; a BLAS promises no such thing.
#pragma once

#include "kernels/cpu/threads.hpp"

namespace snug::cpu::blocked {

inline constexpr int64_t kSlice = 256;       // of the depth. It decides the bits; the sizes below do not.
inline constexpr int64_t kLeftLines = 1056;  // packed at a time, to stay in L3
inline constexpr int64_t kRightLines = 256;  // and in L2
inline constexpr int64_t kTileRows = 6;      // of a register tile
inline constexpr int64_t kWidestTile = 64;   // of any instruction set
inline constexpr int64_t kPackedLine = kSlice + kLineFloats;  // so that a tile's lines fall into different cache sets

constexpr int64_t packed_left_floats(int64_t rows) {
  return round_up(std::min(rows, kLeftLines), kTileRows) * kPackedLine;
}

// The scratch of one thread, for a result of up to this size.
constexpr int64_t packed_floats(int64_t rows, int64_t columns) {
  return packed_left_floats(rows) + round_up(std::min(columns, kRightLines), kWidestTile) * kPackedLine;
}

// A matrix as `lines` x `depth`: the left operand has a line for each row of the result, the right one for each column.
struct Operand {
  const float* data;
  int64_t stride;
  const int32_t* sources;  // of the rows in memory; optional
  bool k_major;            // a row in memory is one line; otherwise it is one index of the depth

  const float* row(int64_t index) const { return data + (sources != nullptr ? sources[index] : index) * stride; }

  Operand from(int64_t line, int64_t depth) const {
    const int64_t down = k_major ? line : depth;
    const int64_t across = k_major ? depth : line;
    if (sources != nullptr) return {data + across, stride, sources + down, k_major};
    return {data + down * stride + across, stride, nullptr, k_major};
  }
};

struct Result {
  float* data;
  int64_t stride;
  int64_t rows, columns;
  const float* addend;    // optional; may be the result itself
  int64_t addend_stride;  // 0 for a bias

  Result part(int64_t row, int64_t column, int64_t most_rows, int64_t most_columns) const {
    return {data + row * stride + column,
            stride,
            std::min(rows - row, most_rows),
            std::min(columns - column, most_columns),
            addend != nullptr ? addend + row * addend_stride + column : nullptr,
            addend_stride};
  }
};

// out = left * right + out.addend
struct Matmul {
  Operand left, right;
  int64_t depth;
  Result out;

  Matmul part(int64_t row, int64_t column, int64_t most_rows, int64_t most_columns) const {
    return {left.from(row, 0), right.from(column, 0), depth, out.part(row, column, most_rows, most_columns)};
  }
};

void multiply(const Matmul& matmul, float* packed);

// Whether this is faster than oneDNN on the instruction set in use. That was measured for AVX2 alone.
bool is_faster_than_onednn();

}  // namespace snug::cpu::blocked
