// Warpgroups: four warps that issue asynchronous matmuls (wgmma) together.
//
// A matmul has 64 rows. Warp w of the group holds rows 16 w to 16 w + 15 of the sums, and of a left operand in
// registers, just as an Accumulator and a RegisterTile of 16 rows do.
#pragma once

#include "kernels/cuda/ptx/hopper_tile.cuh"
#include "kernels/cuda/ptx/hopper_wgmma.cuh"
#include "kernels/cuda/ptx/tile_launch.cuh"

namespace snug::cuda {

inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kLanes;
inline constexpr int kWarpRows = 16;
inline constexpr int kGroupRows = kGroupWarps * kWarpRows;

template <int kColumns>
using GroupSums = Accumulator<kWarpRows, kColumns>;
template <int kDepth>
using GroupOperand = RegisterTile<kWarpRows, kDepth>;

template <int kColumns>
__device__ __forceinline__ void pin(GroupSums<kColumns>& sums) {
  sums.for_each([](float& value, int, int) { ptx::pin(value); });
}

template <int kDepth>
__device__ __forceinline__ void pin(GroupOperand<kDepth>& operand) {
  operand.for_each_fragment([](Fragment<Side::left>& fragment, int, int) {
#pragma unroll
    for (uint32_t& square : fragment.squares) ptx::pin(square);
  });
}

// Starts sums = a[64, kDepth] * transpose(b[kColumns, kDepth]) + (add ? sums : 0), as one group of matmuls. `b` is a
// SwizzledView, and `a` is one too or a GroupOperand. None of the three may be touched before await_wgmma.
template <int kDepth, int kColumns, class Left, class Right>
__device__ __forceinline__ void start_wgmma(GroupSums<kColumns>& sums, Left&& a, Right b, bool add) {
  using A = std::remove_cvref_t<Left>;
  constexpr bool kInRegisters = std::is_same_v<A, GroupOperand<kDepth>>;
  if constexpr (kInRegisters) pin(a);
  pin(sums);
  ptx::wgmma_fence();
#pragma unroll
  for (int k = 0; k < kDepth; k += 16) {
    if constexpr (kInRegisters) {
      ptx::start_wgmma<Right::kTransposed>(sums.pieces[0], a.fragments[0][k / 16].squares, b.descriptor(k),
                                           add || k > 0);
    } else {
      ptx::start_wgmma<A::kTransposed, Right::kTransposed>(sums.pieces[0], a.descriptor(k), b.descriptor(k),
                                                           add || k > 0);
    }
  }
  ptx::wgmma_commit();
}

// Waits for all but the newest kInFlight calls of start_wgmma. `finished` are the sums that may then be used.
template <int kInFlight, class... Sums>
__device__ __forceinline__ void await_wgmma(Sums&... finished) {
  ptx::wgmma_wait<kInFlight>();
  (pin(finished), ...);
}

// The block's shared memory, in a kernel started by launch_warpgroups<Shared>.
template <class Shared>
__device__ __forceinline__ Shared& swizzled_memory() {
  extern __shared__ __align__(kSwizzleBytes) uint4 swizzled_tile_memory[];
  return *reinterpret_cast<Shared*>(swizzled_tile_memory);
}

template <class Shared, class... Args>
void launch_warpgroups(Context& context, const char* doing, void (*kernel)(Args...), int blocks, int warpgroups,
                       const Args&... args) {
  static_assert(sizeof(Shared) <= 227 * kKiB, "sm_90 gives a block no more");
  launch_with_shared(context, doing, kernel, blocks, warpgroups * kGroupThreads, sizeof(Shared), args...);
}

}  // namespace snug::cuda
