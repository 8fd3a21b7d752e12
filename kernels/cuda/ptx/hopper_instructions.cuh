// The PTX that only sm_90a has, except wgmma (hopper_wgmma.cuh).
#pragma once

#include "kernels/cuda/ptx/instructions.cuh"

namespace snug::cuda::ptx {

// Called by the whole warp. True in one lane, and always the same one.
__device__ __forceinline__ bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// A warpgroup gives registers back to its block, or waits for more, to end with kCount a thread.
template <int kCount>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Named barriers 1 to 15, for some of a block's warps. A barrier completes when `threads` have waited or arrived.
__device__ __forceinline__ void wait_at_barrier(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ __forceinline__ void arrive_at_barrier(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// TMA and wgmma reach shared memory through the async proxy. This makes this thread's writes visible to them.
__device__ __forceinline__ void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A barrier in shared memory. A phase ends when all arrivals, and all the bytes that they announced, have come.
class Mbarrier {
 public:
  // fence_async_proxy and __syncthreads must follow.
  __device__ __forceinline__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  __device__ __forceinline__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // Waits for the end of `phase`: the current one or the one before. They count from 0, and phase -1 has ended.
  __device__ __forceinline__ void wait(unsigned phase) {
    uint32_t ended;
    do {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(ended)
                   : "r"(shared_address(this)), "r"(phase % 2)
                   : "memory");
    } while (!ended);
  }

 private:
  uint64_t state_;
};

// Starts to copy the box at these coordinates of a tensor map, innermost first. `landed` tracks its bytes.
__device__ __forceinline__ void load_box(void* shared, const void* map, int4 at, Mbarrier& landed) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6];"
      :
      : "r"(shared_address(shared)), "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(&landed))
      : "memory");
}

// The same for adjacent bytes. Both addresses and the size are multiples of 16.
__device__ __forceinline__ void load_bytes(void* shared, const void* source, int bytes, Mbarrier& landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(shared_address(shared)), "l"(__cvta_generic_to_global(source)), "r"(bytes),
                 "r"(shared_address(&landed))
               : "memory");
}

__device__ __forceinline__ void store_box(const void* map, int4 at, const void* shared) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
               :
               : "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(shared))
               : "memory");
}

// The same for adjacent bytes, as in load_bytes.
__device__ __forceinline__ void store_bytes(void* target, const void* shared, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
               :
               : "l"(__cvta_generic_to_global(target)), "r"(shared_address(shared)), "r"(bytes)
               : "memory");
}

// A store that adds to the floats at `target`.
__device__ __forceinline__ void add_floats(void* target, const void* shared, int bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
               :
               : "l"(__cvta_generic_to_global(target)), "r"(shared_address(shared)), "r"(bytes)
               : "memory");
}

// Closes a group: the stores that this thread has started since the last one.
__device__ __forceinline__ void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's newest kInFlight groups have read their shared memory.
template <int kInFlight = 0>
__device__ __forceinline__ void wait_for_stores_to_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kInFlight) : "memory");
}

// Waits until all of this thread's groups have reached global memory. Nothing else orders two stores.
__device__ __forceinline__ void wait_for_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// The inverse of load_matrices<false>.
__device__ __forceinline__ void store_matrices(void* shared, const uint32_t (&pairs)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(shared)), "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

}  // namespace snug::cuda::ptx
