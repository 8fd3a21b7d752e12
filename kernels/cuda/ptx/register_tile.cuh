// Matrices that a warp holds in its registers, and matmuls of them on the tensor cores.
//
// All are made of 8 x 8 squares. Of each square, lane l holds row l / 4, columns 2 (l % 4) and the next, so a row is
// spread over a quad of four lanes. Every loop here unrolls: registers cannot be indexed at run time.
#pragma once

#include "kernels/cuda/ptx/instructions.cuh"
#include "kernels/cuda/reduce.cuh"

namespace snug::cuda {

inline constexpr float kLog2E = 1.44269504088896341f;
inline constexpr float kLn2 = 0.693147180559945309f;

__device__ __forceinline__ int lane_index() { return threadIdx.x % kLanes; }

// Called by the whole warp. The shuffle tells the compiler that all lanes agree, so that what follows from the result
// can live in uniform registers.
__device__ __forceinline__ int warp_index() { return __shfl_sync(kAllLanes, threadIdx.x / kLanes, 0); }

// The row and column in a tile of this lane's i-th row and j-th column.
__device__ __forceinline__ int tile_row(int i) { return 8 * i + lane_index() / 4; }
__device__ __forceinline__ int tile_column(int j) { return j / 2 * 8 + j % 2 + lane_index() % 4 * 2; }

// Combines a value over the four lanes that share a row.
template <class Combine>
__device__ __forceinline__ float across_row(float value, Combine combine) {
  value = combine(value, from_partner(value, 1));
  return combine(value, from_partner(value, 2));
}

// In a * transpose(b), a is the left operand and b the right. Both are K-major.
enum class Side { left, right };

// 16 x 16 bf16: four squares, in the order that mma wants for that side.
template <Side kSide>
struct Fragment {
  uint32_t squares[4];

  __device__ static constexpr int row_of(int square) { return 8 * (kSide == Side::left ? square % 2 : square / 2); }
  __device__ static constexpr int column_of(int square) { return 8 * (kSide == Side::left ? square / 2 : square % 2); }
};

// A bf16 operand.
template <int kRows, int kColumns, Side kSide = Side::left>
struct RegisterTile {
  Fragment<kSide> fragments[kRows / 16][kColumns / 16];

  template <Side>
  __device__ __forceinline__ Fragment<kSide> fragment(int row, int column) const {
    return fragments[row / 16][column / 16];
  }

  // Calls visit(fragment, row, column).
  template <class Visit>
  __device__ __forceinline__ void for_each_fragment(Visit visit) {
#pragma unroll
    for (int row = 0; row < kRows; row += 16) {
#pragma unroll
      for (int column = 0; column < kColumns; column += 16) visit(fragments[row / 16][column / 16], row, column);
    }
  }

  template <class View>
  __device__ __forceinline__ void load(const View& view) {
    for_each_fragment(
        [&](Fragment<kSide>& to, int row, int column) { to = view.template fragment<kSide>(row, column); });
  }
};

// An fp32 sum, which starts at zero.
template <int kRows, int kColumns>
struct Accumulator {
  static constexpr int kLaneRows = kRows / 8;
  static constexpr int kLaneColumns = kColumns / 4;

  float pieces[kRows / 16][kColumns / 8][4] = {};  // 16 x 8 each: what one mma yields

  __device__ __forceinline__ float& at(int i, int j) { return pieces[i / 2][j / 2][i % 2 * 2 + j % 2]; }

  // Calls visit(value, i, j) on this lane's values; see tile_row and tile_column.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int j = 0; j < kLaneColumns; ++j) {
#pragma unroll
      for (int i = 0; i < kLaneRows; ++i) visit(at(i, j), i, j);
    }
  }

  __device__ __forceinline__ void scale(float factor) {
    for_each([&](float& value, int, int) { value *= factor; });
  }

  __device__ __forceinline__ void add(Accumulator other) {
    for_each([&](float& value, int i, int j) { value += other.at(i, j); });
  }

  // A sum and a left operand are laid out alike, so no value changes lanes.
  __device__ __forceinline__ RegisterTile<kRows, kColumns> rounded() {
    RegisterTile<kRows, kColumns> tile;
    tile.for_each_fragment([&](Fragment<Side::left>& to, int row, int column) {
#pragma unroll
      for (int square = 0; square < 4; ++square) {
        const int i = (row + to.row_of(square)) / 8, j = (column + to.column_of(square)) / 4;
        to.squares[square] = ptx::round_pair(at(i, j), at(i, j + 1));
      }
    });
    return tile;
  }

  // this += a[kRows, kDepth] * transpose(b[kColumns, kDepth]). An operand is a RegisterTile or a SharedView.
  template <int kDepth, class Left, class Right>
  __device__ __forceinline__ void mma(const Left& a, const Right& b) {
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      Fragment<Side::left> left[kRows / 16];
#pragma unroll
      for (int m = 0; m < kRows / 16; ++m) left[m] = a.template fragment<Side::left>(16 * m, k);
#pragma unroll
      for (int n = 0; n < kColumns / 16; ++n) {
        const Fragment<Side::right> right = b.template fragment<Side::right>(16 * n, k);
#pragma unroll
        for (int m = 0; m < kRows / 16; ++m) {
          ptx::multiply_add(pieces[m][2 * n], left[m].squares, right.squares[0], right.squares[1]);
          ptx::multiply_add(pieces[m][2 * n + 1], left[m].squares, right.squares[2], right.squares[3]);
        }
      }
    }
  }
};

// An fp32 matrix in memory that only Accumulators read and write. It keeps their order, piece by piece, so
// that a warp moves 512 adjacent bytes at a time.
template <int kWidth>
struct AccumulatorMatrix {
  float4* data;

  // A lane's part of the piece with this corner. The pieces to its right follow it.
  __device__ __forceinline__ float4* piece(int row, int column, int lane = 0) const {
    return data + int64_t{row} * (kWidth / 4) + (column / 8 * kLanes + lane);
  }

  template <int kRows, int kColumns>
  __device__ __forceinline__ void load(Accumulator<kRows, kColumns>& sum, int row, int column) const {
    for_each_piece(sum, row, column, [](float(&piece)[4], const float4* place) {
      const float4 stored = *place;
      piece[0] = stored.x, piece[1] = stored.y, piece[2] = stored.z, piece[3] = stored.w;
    });
  }

  template <int kRows, int kColumns>
  __device__ __forceinline__ void store(Accumulator<kRows, kColumns>& sum, int row, int column) const {
    for_each_piece(sum, row, column, [](float(&piece)[4], float4* place) {
      *place = make_float4(piece[0], piece[1], piece[2], piece[3]);
    });
  }

 private:
  template <int kRows, int kColumns, class Visit>
  __device__ __forceinline__ void for_each_piece(Accumulator<kRows, kColumns>& sum, int row, int column,
                                                 Visit visit) const {
    float4* first = piece(row, column, ptx::opaque(lane_index()));
#pragma unroll
    for (int m = 0; m < kRows / 16; ++m) {
#pragma unroll
      for (int n = 0; n < kColumns / 8; ++n) visit(sum.pieces[m][n], first + (m * (kWidth / 8) + n) * kLanes);
    }
  }
};

}  // namespace snug::cuda
