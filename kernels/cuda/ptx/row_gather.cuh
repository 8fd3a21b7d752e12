// Loads a SharedTile whose rows lie anywhere in a matrix.
#pragma once

#include "kernels/cuda/ptx/shared_tile.cuh"

namespace snug::cuda {

// Each thread keeps the numbers of the rows that it copies. Looking them up is a separate call, so that it can be done
// once for many loads, or a load ahead.
template <class Tile, int kThreads>
class RowGather {
 public:
  // The matrix's rows hold whole chunks. Without `sources`, each row is its own source.
  __device__ __forceinline__ RowGather(const Bf16* matrix, int width, const int32_t* sources)
      : matrix_(matrix), width_(width), sources_(sources) {}

  // The tile's row i is to be the matrix's row sources[first + i], and zeros from `end` on.
  __device__ __forceinline__ void look_up(int first, int end) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const int row = first + turn * kRowsAtOnce + threadIdx.x / Tile::kRowChunks;
      rows_[turn] = row >= end ? kNone : sources_ != nullptr ? sources_[row] : row;
    }
  }

  // As SharedTile::load_async. Columns past the width are zeros.
  __device__ __forceinline__ void load_async(Tile& tile, int first_column) const {
    const unsigned thread = ptx::opaque(threadIdx.x);
    const int row = thread / Tile::kRowChunks, column = thread % Tile::kRowChunks * kBf16Pack;
    const Bf16* place = matrix_ + (first_column + column);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      ptx::copy_async(tile.chunk(turn * kRowsAtOnce, 0, row, column), place + int64_t{rows_[turn]} * width_,
                      rows_[turn] != kNone && first_column + column < width_);
    }
  }

 private:
  static constexpr int kRowsAtOnce = kThreads / Tile::kRowChunks;
  static constexpr int kTurns = sizeof(Tile) / sizeof(Chunk) / kThreads;
  static constexpr int kNone = -1;
  static_assert(kRowsAtOnce % 8 == 0);

  const Bf16* matrix_;
  int width_;
  const int32_t* sources_;
  int rows_[kTurns];
};

}  // namespace snug::cuda
