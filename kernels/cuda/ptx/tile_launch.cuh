// Launching a kernel that works on tiles: which block takes which tile, and the block's shared memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/units.hpp"
#include "kernels/cuda/check.hpp"
#include "kernels/cuda/kernels.hpp"

namespace snug::cuda {

// Divides numbers from 0 to 2^31 - 1 with a multiply and a shift. Unlike `/`, these exist for uniform registers, so a
// block's place, and all that follows from it, leaves the threads' registers to the tiles.
class Divisor {
 public:
  explicit Divisor(int64_t divisor)
      : shift_(31 + std::bit_width<uint64_t>(divisor - 1)), multiplier_(ceil_div(int64_t{1} << shift_, divisor)) {}

  __device__ __forceinline__ friend int operator/(int value, Divisor divisor) {
    return uint64_t{divisor.multiplier_} * static_cast<uint32_t>(value) >> divisor.shift_;
  }

 private:
  uint32_t shift_, multiplier_;
};

// Threadblock swizzling: maps the tiles of a [lines, steps] grid to a one-dimensional launch, so that blocks which run
// together share data in L2: a band of lines takes step 0, then step 1 and so on, before the next band starts.
class BandedOrder {
 public:
  struct Place {
    int line, step;
  };

  // The bands are of about equal size, none above `widest`.
  BandedOrder(int64_t lines, int64_t steps, int64_t widest)
      : lines_(lines),
        steps_(steps),
        band_(ceil_div(lines, ceil_div(lines, std::max<int64_t>(widest, 1)))),
        by_band_blocks_(band_ * steps),
        by_band_(band_),
        by_last_band_((lines - 1) % band_ + 1) {}

  __host__ __device__ int blocks() const { return lines_ * steps_; }
  __device__ int steps() const { return steps_; }

  __device__ __forceinline__ Place place(int block = blockIdx.x) const {
    const int first_line = block / by_band_blocks_ * band_, index = block - first_line * steps_;
    const int width = min(band_, lines_ - first_line);
    const int step = width == band_ ? index / by_band_ : index / by_last_band_;
    return {first_line + index - step * width, step};
  }

  __device__ int bands_after(Place place) const { return (lines_ - 1) / by_band_ - place.line / by_band_; }

 private:
  int lines_, steps_, band_;
  Divisor by_band_blocks_, by_band_, by_last_band_;
};

// The item that `worker` gets in this round, if items go to the workers from first to last, then from last to first.
__device__ __forceinline__ int zigzag(int worker, int round, int workers) {
  return round * workers + (round % 2 == 0 ? worker : workers - 1 - worker);
}

// The block's shared memory, in a kernel started by launch_tiles<Shared>.
template <class Shared>
__device__ __forceinline__ Shared& shared_memory() {
  extern __shared__ __align__(128) uint4 tile_memory[];
  return *reinterpret_cast<Shared*>(tile_memory);
}

template <class... Args>
void launch_with_shared(Context& context, const char* doing, void (*kernel)(Args...), int blocks, int threads,
                        int shared_bytes, const Args&... args) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes), doing);
  kernel<<<blocks, threads, shared_bytes, context.stream>>>(args...);
  check(cudaGetLastError(), doing);
}

template <class Shared, class... Args>
void launch_tiles(Context& context, const char* doing, void (*kernel)(Args...), int blocks, int threads, Args... args) {
  static_assert(sizeof(Shared) <= 99 * kKiB, "sm_86 and sm_89 give a block no more");
  launch_with_shared(context, doing, kernel, blocks, threads, sizeof(Shared), args...);
}

}  // namespace snug::cuda
