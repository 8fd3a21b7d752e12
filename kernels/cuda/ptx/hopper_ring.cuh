// A producer-consumer pipeline in shared memory. Both sides count their turns from 0; turn t uses stage t % kStages.
#pragma once

#include "kernels/cuda/ptx/hopper_instructions.cuh"
#include "kernels/cuda/ptx/register_tile.cuh"

namespace snug::cuda {

template <class Stage, unsigned kStages>
class Ring {
 public:
  // By one thread; ptx::fence_async_proxy and __syncthreads must follow. The producer is one thread that loads with
  // TMA, or `producers` warps that write.
  __device__ __forceinline__ void init(int consumer_warps, int producers = 1) {
#pragma unroll
    for (unsigned stage = 0; stage < kStages; ++stage) {
      full_[stage].init(producers);
      empty_[stage].init(consumer_warps);
    }
  }

  __device__ __forceinline__ Stage& operator[](unsigned turn) { return stages_[turn % kStages]; }

  // The producers' side.
  __device__ __forceinline__ Stage& await_empty(unsigned turn) {
    empty_[turn % kStages].wait(turn / kStages - 1);
    return (*this)[turn];
  }

  // load(stage, landed) starts copies of `bytes` in all.
  template <class Load>
  __device__ __forceinline__ void fill(unsigned turn, Load load, int bytes = sizeof(Stage)) {
    Stage& stage = await_empty(turn);
    full_[turn % kStages].arrive_expecting(bytes);
    load(stage, full_[turn % kStages]);
  }

  // A warp has written its part.
  __device__ __forceinline__ void publish(unsigned turn) { arrive_as_warp(full_[turn % kStages]); }

  // The consumers' side. Each of their warps awaits and releases every turn.
  __device__ __forceinline__ Stage& await_full(unsigned turn) {
    full_[turn % kStages].wait(turn / kStages);
    return (*this)[turn];
  }

  __device__ __forceinline__ void release(unsigned turn) { arrive_as_warp(empty_[turn % kStages]); }

 private:
  __device__ __forceinline__ static void arrive_as_warp(ptx::Mbarrier& barrier) {
    __syncwarp();
    if (lane_index() == 0) barrier.arrive();
  }

  Stage stages_[kStages];
  ptx::Mbarrier full_[kStages], empty_[kStages];
};

}  // namespace snug::cuda
