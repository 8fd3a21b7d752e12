// bf16 matrices in shared memory that TMA moves and wgmma multiplies.
//
// A tile is a row of panels, each 64 columns wide. A panel's row is 128 bytes, and its chunks are permuted by an XOR
// with the row's number. The hardware takes that number from the address, so tiles start on multiples of 1,024.
#pragma once

#include "kernels/cuda/ptx/global_tile.cuh"
#include "kernels/cuda/ptx/hopper_instructions.cuh"
#include "kernels/cuda/ptx/register_tile.cuh"
#include "kernels/cuda/tensor_map.hpp"

namespace snug::cuda {

inline constexpr int kPanelRowBytes = kPanelColumns * sizeof(Bf16);
inline constexpr int kSwizzleBytes = 8 * kPanelRowBytes;  // after which the permutation repeats

// An operand of start_wgmma: a SwizzledTile from some corner on, K-major; or the transpose of that.
template <int kPanelBytes, bool kIsTransposed>
struct SwizzledView {
  static constexpr bool kTransposed = kIsTransposed;

  uint32_t corner;  // its shared address, in chunks

  __device__ __forceinline__ SwizzledView<kPanelBytes, !kTransposed> transposed() const { return {corner}; }

  // What wgmma needs to know of the 16 summed indices from `depth` on.
  __device__ __forceinline__ uint64_t descriptor(int depth) const {
    const uint32_t bytes = kTransposed ? depth * kPanelRowBytes
                                       : depth / kPanelColumns * kPanelBytes + depth % kPanelColumns * sizeof(Bf16);
    constexpr uint32_t kToNextPanel = kTransposed ? kPanelBytes / sizeof(Chunk) : 1;  // else unused
    constexpr uint64_t kToNextEightRows = kSwizzleBytes / sizeof(Chunk), kSwizzle128 = 1;
    const uint32_t low = corner + (bytes / uint32_t{sizeof(Chunk)} + (kToNextPanel << 16));
    return low | kToNextEightRows << 32 | kSwizzle128 << 62;
  }
};

// A row of one of a TensorMap's matrices, from some column on.
struct MapCorner {
  int row, column = 0;
  int slot = 0, sequence = 0;

  __device__ __forceinline__ int4 of_panel(int panel) const {
    return {column + panel * kPanelColumns, slot, row, sequence};
  }
};

template <int kRows, int kColumns>
struct alignas(kSwizzleBytes) SwizzledTile {
  static_assert(kRows % 8 == 0 && kColumns % kPanelColumns == 0);
  static constexpr int kPanels = kColumns / kPanelColumns;
  static constexpr int kRowChunks = kPanelColumns / kBf16Pack;

  Chunk panels[kPanels][kRows][kRowChunks];

  __device__ __forceinline__ Chunk* chunk(unsigned row, unsigned column) {
    return &panels[column / kPanelColumns][row][(column / kBf16Pack ^ row) % kRowChunks];
  }

  // `row` is a multiple of 8. `column` is one of 64, or one of 16 if the matmul stays within that panel.
  __device__ __forceinline__ SwizzledView<kRows * kPanelRowBytes, false> view(unsigned row = 0, unsigned column = 0) {
    const uint32_t chunks = (column / kPanelColumns * kRows + row) * kRowChunks + column % kPanelColumns / kBf16Pack;
    // In a cluster an address also names its block, in bits that a descriptor has other uses for.
    return {ptx::shared_address(this) % (1 << 18) / uint32_t{sizeof(Chunk)} + chunks};
  }

  // One thread starts to fill the tile: sizeof(*this) bytes, with zeros for what lies outside the matrix.
  __device__ __forceinline__ void load_async(const TensorMap<kRows>& map, MapCorner corner, ptx::Mbarrier& landed) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) ptx::load_box(panels[panel], &map, corner.of_panel(panel), landed);
  }

  // One thread starts to write out kBoxRows rows, as far as they lie inside the matrix, as one group of stores.
  template <int kBoxRows>
  __device__ __forceinline__ void store_async(const TensorMap<kBoxRows>& map, MapCorner corner, int first_row = 0) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      ptx::store_box(&map, corner.of_panel(panel), panels[panel][first_row]);
    }
    ptx::commit_stores();
  }

  // A warp puts its registers into the tile. TMA and wgmma see them after ptx::fence_async_proxy.
  template <int kHeight, int kWidth>
  __device__ __forceinline__ void put(RegisterTile<kHeight, kWidth> registers, int first_row, int first_column = 0) {
    const int square = lane_index() / 8;
    registers.for_each_fragment([&](const Fragment<Side::left>& from, int row, int column) {
      ptx::store_matrices(chunk(first_row + row + from.row_of(square) + lane_index() % 8,
                                first_column + column + from.column_of(square)),
                          from.squares);
    });
  }
};

}  // namespace snug::cuda
