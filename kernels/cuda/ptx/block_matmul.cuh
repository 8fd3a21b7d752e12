// A matmul's main loop: a block of four warps computes a 128 x 128 tile, 64 x 64 per warp. It walks k (the depth) in
// slices of 32, with up to three in flight to shared memory and the next operands in flight to registers.
#pragma once

#include <type_traits>

#include "kernels/cuda/ptx/shared_tile.cuh"
#include "kernels/cuda/shared_memory.hpp"

namespace snug::cuda::block_matmul {

inline constexpr int kTile = 128;
inline constexpr int kWarpTile = 64;
inline constexpr int kThreads = 128;
inline constexpr int kSlice = 32;

// Calls run(stages) with the most stages, of 16 KiB each, that leave two blocks on a multiprocessor. The result does
// not depend on their number.
template <class Run>
void with_stages(const Machine& machine, Run run) {
  if (has_little_shared_memory(machine)) return run(std::integral_constant<int, 3>{});
  run(std::integral_constant<int, 4>{});
}

// An operand's slice keeps the layout of its matrix: K-major or MN-major.
using KMajor = SharedTile<kTile, kSlice>;
using MnMajor = SharedTile<kSlice, kTile>;

using Sums = Accumulator<kWarpTile, kWarpTile>;

// Where a warp's sums lie among the block's.
struct WarpCorner {
  int row, column;
};

__device__ __forceinline__ WarpCorner warp_corner() {
  const int warp = warp_index();
  return {warp / 2 * kWarpTile, warp % 2 * kWarpTile};
}

// A multistage cp.async pipeline, which lives in shared memory.
template <class Left, class Right, int kStages>
class Pipeline {
 public:
  // fetch(left, right, first) starts to load the slices that begin at that depth, in order. Past the depth it must give
  // zeros, which cost no traffic, so the loop needs no tail. On return the block may reuse the pipeline's memory.
  template <class Fetch>
  __device__ __forceinline__ Sums multiply(WarpCorner corner, int depth, Fetch fetch) {
    int slice = 0;
    unsigned in_use = 0;  // its stage
    // A remainder by three would cost registers that the kernels do not have.
    const auto stage = [&](unsigned ahead) {
      if constexpr (kStages == 4) return (slice + ahead) % kStages;
      return in_use + ahead < kStages ? in_use + ahead : in_use + ahead - kStages;
    };
    const auto start = [&](unsigned ahead) {
      fetch(stages_[stage(ahead)].left, stages_[stage(ahead)].right, (slice + ahead) * kSlice);
      ptx::commit_copies();
    };
    const auto operands = [&](unsigned ahead, int first) {
      Operands loaded;
      loaded.left.load(view(stages_[stage(ahead)].left, corner.row, first));
      loaded.right.load(view(stages_[stage(ahead)].right, corner.column, first));
      return loaded;
    };

#pragma unroll
    for (int ahead = 0; ahead < kStages - 1; ++ahead) start(ahead);
    await_tiles<kStages - 2>();
    Sums sums;
    Operands front = operands(0, 0);
#pragma unroll 1
    for (; slice * kSlice < depth; ++slice, in_use = stage(1)) {
      const Operands back = operands(0, 16);
      start(kStages - 1);  // overwrites the previous slice, which all warps read before the last barrier
      sums.mma<16>(front.left, front.right);
      await_tiles<kStages - 2>();
      front = operands(1, 0);
      sums.mma<16>(back.left, back.right);
    }
    await_tiles();
    return sums;
  }

 private:
  // A warp's operands for 16 of the depth.
  struct Operands {
    RegisterTile<kWarpTile, 16, Side::left> left;
    RegisterTile<kWarpTile, 16, Side::right> right;
  };

  __device__ __forceinline__ static auto view(KMajor& slice, int line, int depth) { return slice.view(line, depth); }
  __device__ __forceinline__ static auto view(MnMajor& slice, int line, int depth) {
    return slice.view(depth, line).transposed();
  }

  struct {
    Left left;
    Right right;
  } stages_[kStages];
};

}  // namespace snug::cuda::block_matmul
