// Sums within a block, always in the same order. A block is blockDim.y teams of blockDim.x threads, and every one of
// its threads must make these calls.
#pragma once

#include "kernels/cuda/packs.cuh"

namespace snug::cuda {

inline constexpr int kLanes = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

__device__ inline int thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }

// Whole warps for a block that loops over one row, in which a thread takes `per_thread` elements at a time.
inline unsigned threads_for_a_row(int64_t columns, int per_thread) {
  return std::min<int64_t>(round_up(ceil_div(columns, per_thread), kLanes), kBlockThreads);
}

template <class T>
__device__ T from_partner(T value, int lane_mask) {
  return __shfl_xor_sync(kAllLanes, value, lane_mask);
}

template <int N>
__device__ Floats<N> from_partner(Floats<N> pack, int lane_mask) {
  return map(Span<N>{}, [&](int i) { return from_partner(pack[i], lane_mask); });
}

// Gives each thread the result for its team, which is a power of two within a warp, or whole warps.
template <class T, class Combine>
__device__ T reduce_team(T value, Combine combine) {
#pragma unroll
  for (int lane_mask = kLanes / 2; lane_mask > 0; lane_mask /= 2) {
    const T other = from_partner(value, lane_mask);
    if (lane_mask < blockDim.x) value = combine(value, other);
  }
  if (blockDim.x <= kLanes) return value;

  __shared__ T of_warp[kLanes];
  __syncthreads();  // the call before this one may still be reading
  if (threadIdx.x % kLanes == 0) of_warp[thread_in_block() / kLanes] = value;
  __syncthreads();
  const int warps = blockDim.x / kLanes;
  value = of_warp[threadIdx.y * warps];
#pragma unroll 1
  for (int warp = 1; warp < warps; ++warp) value = combine(value, of_warp[threadIdx.y * warps + warp]);
  return value;
}

template <class T>
__device__ T sum_team(T value) {
  return reduce_team(value, [](T sum, T other) { return sum += other; });
}

// Thread x of each team holds columns N * x and on. Adds the teams together, and calls finish(at, sums) over the
// first `columns`, with neighbouring threads on neighbouring 16 bytes.
template <int kMostThreads, int N, class Finish>
__device__ void sum_across_teams(const Floats<N>& own, int64_t columns, Finish finish) {
  constexpr int kPiece = N < kFloatPack ? N : kFloatPack;
  constexpr int kPieces = N / kPiece;
  constexpr int kHalfTheBanks = 4;  // puts a thread's two pieces on different banks
  __shared__ Floats<kPiece> pieces[kPieces][kMostThreads + kHalfTheBanks];

  __syncthreads();  // the call before this one may still be reading
#pragma unroll
  for (int piece = 0; piece < kPieces; ++piece) {
    pieces[piece][thread_in_block()] = map(Span<kPiece>{}, [&](int i) { return own[piece * kPiece + i]; });
  }
  __syncthreads();
  const int count = min(columns / kPiece, int64_t{blockDim.x * kPieces});
#pragma unroll 1
  for (int i = thread_in_block(); i < count; i += blockDim.x * blockDim.y) {
    Floats<kPiece> sums{};
#pragma unroll 4
    for (int team = 0; team < blockDim.y; ++team) {
      sums += Floats<kPiece>(pieces[i % kPieces][team * blockDim.x + i / kPieces]);
    }
    finish(Span<kPiece>{i * kPiece}, sums);
  }
}

}  // namespace snug::cuda
