// The tiling that the norms' forward and backward kernels share.
//
// A team of threads takes a row, and a block of up to 512 threads as many teams as fit. Blocks are persistent, so that
// they read the weights once and leave one partial gradient each.
//
// With N = 8, a thread holds two 16-byte packs of each input in registers, and loads the next row's while it works on
// this one's. That covers the multiples of 8 up to 8,192. Other widths take N = 1: a block is one team, and every pass
// over a row reads it again, from cache.
#pragma once

#include <bit>

#include "kernels/cuda/reduce.cuh"
#include "ops/norm.hpp"

namespace snug::cuda {

inline constexpr int kNormThreads = 512;
inline constexpr int kNormSlots = 2;
inline constexpr int kWidestHeldRow = kNormThreads * kNormSlots * kBf16Pack;

template <int N>
inline constexpr bool kRowIsHeld = N > 1;

struct NormTiling {
  NormTiling(const NormShape& shape, int64_t most_blocks)
      : held(shape.width % kBf16Pack == 0 && shape.width <= kWidestHeldRow) {
    if (held) {
      const unsigned threads = ceil_div(shape.width, kNormSlots * kBf16Pack);
      block.x = threads < kLanes ? std::bit_ceil(threads) : round_up(threads, kLanes);
      block.y = kNormThreads / block.x;
    } else {
      block.x = std::min<int64_t>(round_up(shape.width, kLanes), kNormThreads);
    }
    blocks = std::min(ceil_div(shape.rows, block.y), most_blocks);
  }

  bool held;
  dim3 block;
  unsigned blocks;
};

// Calls visit(slot, at) over this thread's part of a row.
template <int N, class Visit>
__device__ void for_own_columns(int64_t width, Visit visit) {
  if constexpr (kRowIsHeld<N>) {
#pragma unroll
    for (int slot = 0; slot < kNormSlots; ++slot) {
      const unsigned column = (slot * blockDim.x + threadIdx.x) * N;
      if (column < static_cast<unsigned>(width)) visit(slot, Span<N>{column});
    }
  } else {
#pragma unroll 1
    for (int64_t column = threadIdx.x; column < width; column += blockDim.x) visit(0, Span<N>{column});
  }
}

__device__ inline int64_t first_own_row() { return blockIdx.x * blockDim.y + threadIdx.y; }
__device__ inline int64_t own_row_stride() { return gridDim.x * blockDim.y; }

// Calls process(row, pass) for each row of this team. pass(visit) is one pass over the row: it calls
// visit(slot, at, prepare(fetch(row, at))). All teams make as many calls, for the sake of the block's barriers, so the
// last row may lie past the end; its passes visit nothing.
template <int N, class Fetch, class Prepare, class Process>
__device__ void for_own_rows(const NormShape& shape, Fetch fetch, Prepare prepare, Process process) {
  const auto for_columns = [&](int64_t row, auto visit) {
    for_own_columns<N>(row < shape.rows ? shape.width : 0, visit);
  };
  decltype(fetch(0, Span<N>{})) next[kNormSlots] = {};
  const auto prefetch = [&](int64_t row) {
    if (kRowIsHeld<N>) for_columns(row, [&](int slot, Span<N> at) { next[slot] = fetch(row, at); });
  };

  prefetch(first_own_row());
  for (int64_t first = blockIdx.x * blockDim.y; first < shape.rows; first += own_row_stride()) {
    const int64_t row = first + threadIdx.y;
    decltype(prepare(next[0])) held[kNormSlots];
#pragma unroll
    for (int slot = 0; slot < kNormSlots; ++slot) held[slot] = prepare(next[slot]);
    prefetch(row + own_row_stride());
    process(row, [&](auto visit) {
      for_columns(row,
                  [&](int slot, Span<N> at) { visit(slot, at, kRowIsHeld<N> ? held[slot] : prepare(fetch(row, at))); });
    });
  }
}

// Copies a weight to shared memory if rows are held in registers, and returns where to read it from. kIndex tells a
// kernel's weights apart.
template <int N, int kIndex>
__device__ const Bf16* stage_weight(const Bf16* weight, int64_t width) {
  if constexpr (kRowIsHeld<N>) {
    __shared__ Bf16s<N> copy[kWidestHeldRow / N];
#pragma unroll 1
    for (int i = thread_in_block(); i < width / N; i += blockDim.x * blockDim.y) copy[i] = load(weight, Span<N>{i * N});
    __syncthreads();
    return reinterpret_cast<const Bf16*>(copy);
  } else {
    return weight;
  }
}

// A block's share of a weight's gradient, which ends in `partial`, [width]. A width of 0 leaves none.
template <int N>
class WeightGradient {
 public:
  __device__ WeightGradient(float* partial, int64_t width) : partial_(partial), width_(width) {
    if (!kRowIsHeld<N>) for_own_columns<N>(width, [&](int, Span<N> at) { store(partial, at, Floats<N>{}); });
  }

  __device__ void add(int slot, Span<N> at, Floats<N> terms) {
    if constexpr (kRowIsHeld<N>) {
      sums_[slot] += terms;
    } else if (width_ > 0) {
      store(partial_, at, terms += load(partial_, at));
    }
  }

  __device__ void finish() const {
    if constexpr (kRowIsHeld<N>) {
      if (width_ == 0) return;
#pragma unroll
      for (int slot = 0; slot < kNormSlots; ++slot) {
        const int first = slot * blockDim.x * N;
        sum_across_teams<kNormThreads>(sums_[slot], width_ - first,
                                       [&](auto at, const auto& sums) { store(partial_ + first, at, sums); });
      }
    }
  }

 private:
  float* partial_;
  int64_t width_;
  Floats<N> sums_[kNormSlots] = {};
};

}  // namespace snug::cuda
