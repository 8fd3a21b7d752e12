// Matmuls with a triangular operand or result, and the moves between register tiles that chains of them need.
#pragma once

#include "kernels/cuda/ptx/register_tile.cuh"

namespace snug::cuda {

// Accumulator::mma, for only those blocks of 16 x 16 x 16 whose corner passes keep(row, column, depth). All lanes must
// agree on that.
template <int kDepth, int kRows, int kColumns, class Left, class Right, class Keep>
__device__ __forceinline__ void mma_where(Accumulator<kRows, kColumns>& sum, const Left& a, const Right& b, Keep keep) {
#pragma unroll
  for (int k = 0; k < kDepth; k += 16) {
#pragma unroll
    for (int m = 0; m < kRows / 16; ++m) {
      bool keeps_any = false;
#pragma unroll
      for (int n = 0; n < kColumns; n += 16) keeps_any |= keep(16 * m, n, k);
      if (!keeps_any) continue;
      const Fragment<Side::left> left = a.template fragment<Side::left>(16 * m, k);
#pragma unroll
      for (int n = 0; n < kColumns / 16; ++n) {
        if (!keep(16 * m, 16 * n, k)) continue;
        const Fragment<Side::right> right = b.template fragment<Side::right>(16 * n, k);
        ptx::multiply_add(sum.pieces[m][2 * n], left.squares, right.squares[0], right.squares[1]);
        ptx::multiply_add(sum.pieces[m][2 * n + 1], left.squares, right.squares[2], right.squares[3]);
      }
    }
  }
}

// The same matrix for the other side of a matmul. Only the names of the registers change.
template <int kRows, int kColumns>
__device__ __forceinline__ RegisterTile<kRows, kColumns, Side::right> as_right(
    const RegisterTile<kRows, kColumns>& tile) {
  RegisterTile<kRows, kColumns, Side::right> right;
  right.for_each_fragment([&](Fragment<Side::right>& to, int row, int column) {
    const Fragment<Side::left> from = tile.template fragment<Side::left>(row, column);
    to = {{from.squares[0], from.squares[2], from.squares[1], from.squares[3]}};
  });
  return right;
}

// A bf16 operand, laid out as a sum.
template <int kRows, int kColumns, class View>
__device__ __forceinline__ Accumulator<kRows, kColumns> widened(const View& view) {
  RegisterTile<kRows, kColumns> tile;
  tile.load(view);
  Accumulator<kRows, kColumns> values;
  tile.for_each_fragment([&](const Fragment<Side::left>& from, int row, int column) {
#pragma unroll
    for (int square = 0; square < 4; ++square) {
      const int i = (row + from.row_of(square)) / 8, j = (column + from.column_of(square)) / 4;
      const Bf16s<2> pair{{from.squares[square]}};
      values.at(i, j) = pair[0];
      values.at(i, j + 1) = pair[1];
    }
  });
  return values;
}

// Each column times its factor.
template <int kRows, int kColumns>
__device__ __forceinline__ Accumulator<kRows, kColumns> with_columns_scaled(Accumulator<kRows, kColumns> sum,
                                                                            const float* factors, float sign = 1) {
  sum.for_each(
      [&](float& value, int, int j) { value *= sign * load(factors, Span<2>{tile_column(j - j % 2)})[j % 2]; });
  return sum;
}

template <int kRows, int kColumns>
__device__ __forceinline__ void scale_rows(Accumulator<kRows, kColumns>& sum, const float* factors, float sign = 1) {
  sum.for_each([&](float& value, int i, int) { value *= sign * factors[tile_row(i)]; });
}

}  // namespace snug::cuda
