// bf16 matrices in shared memory.
//
// Rows are packed, and the chunks of a row are swizzled by an XOR with the row's number. So the same chunk of eight
// adjacent rows, which is what ldmatrix reads, covers all 32 banks; and so do eight adjacent chunks, which is what a
// copy writes.
#pragma once

#include "kernels/cuda/ptx/global_tile.cuh"
#include "kernels/cuda/ptx/register_tile.cuh"

namespace snug::cuda {

// An operand of Accumulator::mma: a SharedTile from some corner on, or the transpose of that.
template <class Tile, bool kTransposed>
struct SharedView {
  Tile& tile;
  int first_row, first_column;

  __device__ __forceinline__ SharedView<Tile, !kTransposed> transposed() const {
    return {tile, first_row, first_column};
  }

  template <Side kSide>
  __device__ __forceinline__ Fragment<kSide> fragment(int row, int column) const {
    Fragment<kSide> loaded;
    const int square = lane_index() / 8;
    const int down = kTransposed ? loaded.column_of(square) : loaded.row_of(square);
    const int across = kTransposed ? loaded.row_of(square) : loaded.column_of(square);
    ptx::load_matrices<kTransposed>(loaded.squares,
                                    tile.chunk(kTransposed ? column : row, kTransposed ? row : column,
                                               first_row + down + lane_index() % 8, first_column + across));
    return loaded;
  }
};

template <int kRows, int kColumns>
struct alignas(128) SharedTile {
  static_assert(kColumns == 32 || kColumns % 64 == 0);
  static constexpr unsigned kRowChunks = kColumns / kBf16Pack;

  Chunk chunks[kRows * kRowChunks];

  // The chunk at (row + lane_row, column + lane_column). `row` is a multiple of 8, and the two columns have no bit in
  // common. Keeping the lane's offset separate makes the rest of the address an immediate operand.
  __device__ __forceinline__ Chunk* chunk(unsigned row, unsigned column, unsigned lane_row, unsigned lane_column) {
    const unsigned swizzle = kColumns == 32 ? lane_row / 2 % 4 : lane_row % 8;
    const unsigned of_lane = (lane_row * kRowChunks + (lane_column / kBf16Pack ^ swizzle)) * sizeof(Chunk);
    const unsigned in_line = column % 64 * sizeof(Bf16);
    const unsigned whole_lines = (row * kColumns + column / 64 * 64) * sizeof(Bf16);
    return reinterpret_cast<Chunk*>(reinterpret_cast<char*>(chunks) + (ptx::opaque(of_lane) ^ in_line) + whole_lines);
  }

  // Both are multiples of 16.
  __device__ __forceinline__ SharedView<SharedTile, false> view(int row = 0, int column = 0) {
    return {*this, row, column};
  }

  // The block starts to fill the tile. It may be read after ptx::commit_copies, await_tiles.
  template <int kThreads, class Global>
  __device__ __forceinline__ void load_async(const Global& global) {
    for_each_chunk<kThreads>(global, [](Chunk* shared, const Global& place) { place.read_async(shared); });
  }

  // The block writes the tile out.
  template <int kThreads, class Global>
  __device__ __forceinline__ void store(const Global& global) {
    for_each_chunk<kThreads>(global, [](const Chunk* shared, const Global& place) { place.write(*shared); });
  }

  // A warp puts its registers into the tile.
  template <int kHeight, int kWidth>
  __device__ __forceinline__ void put(RegisterTile<kHeight, kWidth> registers, int first_row, int first_column = 0) {
    registers.for_each_fragment([&](const Fragment<Side::left>& from, int row, int column) {
#pragma unroll
      for (int square = 0; square < 4; ++square) {
        Chunk* to =
            chunk(row + from.row_of(square), column + from.column_of(square), first_row + tile_row(0), first_column);
        reinterpret_cast<uint32_t*>(to)[lane_index() % 4] = from.squares[square];
      }
    });
  }

 private:
  template <int kThreads, class Global, class Visit>
  __device__ __forceinline__ void for_each_chunk(const Global& global, Visit visit) {
    // A thread's rows are a multiple of 8 apart, to have one swizzle. So a few threads take a wide tile in strips.
    constexpr unsigned kStripChunks = kRowChunks < kThreads / 8 ? kRowChunks : kThreads / 8;
    constexpr int kRowsAtOnce = kThreads / kStripChunks;
    static_assert(kRowsAtOnce % 8 == 0 && kRows % kRowsAtOnce == 0);
    const unsigned thread = ptx::opaque(threadIdx.x);
    const int row = thread / kStripChunks, column = thread % kStripChunks * kBf16Pack;
    const Global place = global.from(row, column);
    // Unrolled, the loads of single values would crowd the tiles out of the registers.
#pragma unroll(Global::kWholeChunks ? kRows : 1)
    for (int first = 0; first < kRows; first += kRowsAtOnce) {
#pragma unroll
      for (int strip = 0; strip < kColumns; strip += kStripChunks * kBf16Pack) {
        visit(chunk(first, strip, row, column), place.from(first, strip));
      }
    }
  }
};

// A barrier of the block, after which all but the newest kInFlight groups of loads have landed.
template <int kInFlight = 0>
__device__ __forceinline__ void await_tiles() {
  ptx::wait_for_copies<kInFlight>();
  __syncthreads();
}

}  // namespace snug::cuda
