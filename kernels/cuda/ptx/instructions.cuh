// The PTX that snug writes by hand for every card. Kernels reach it through the tile types beside this file.
#pragma once

#include <cstdint>

namespace snug::cuda::ptx {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// An optimization barrier that returns `value`. It stops the compiler from hoisting what depends on it out of a loop,
// where each result would hold a register that the tiles need.
template <class Word>
__device__ __forceinline__ Word opaque(Word value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Starts to copy 16 bytes. Unless `inside`, it writes zeros and leaves `source` unread.
__device__ __forceinline__ void copy_async(void* shared, const void* source, bool inside = true) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(source),
               "r"(inside ? 16 : 0)
               : "memory");
}

// Closes a group: the copies that this thread has started since the last one.
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but this thread's newest kInFlight groups.
template <int kInFlight>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kInFlight) : "memory");
}

// Loads four 8 x 8 matrices; lane l points at row l % 8 of matrix l / 8. Of each matrix (or its transpose), lane l
// receives row l / 4, columns 2 (l % 4) and the next.
template <bool kTransposed>
__device__ __forceinline__ void load_matrices(uint32_t (&pairs)[4], const void* shared) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(shared_address(shared))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(shared_address(shared))
                 : "memory");
  }
}

// sum[16, 8] += a[16, 16] * b[16, 8], across the warp.
__device__ __forceinline__ void multiply_add(float (&sum)[4], const uint32_t (&a)[4], uint32_t b_low, uint32_t b_high) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
}

// Two bf16 numbers in a register, `first` in the low half.
__device__ __forceinline__ uint32_t round_pair(float first, float second) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// One instruction, good to 2 ulp; exp2f spends three more on results below 2^-126.
__device__ __forceinline__ float exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

}  // namespace snug::cuda::ptx
