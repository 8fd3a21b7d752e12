// The wgmma instructions. Each names all of its sums' registers, so macros spell them out.
#pragma once

#include <cstdint>

namespace snug::cuda::ptx {

// Comes between other use of registers and the matmuls that read or write them.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Closes a group: the matmuls that the warpgroup has started since the last one.
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the newest kInFlight groups.
template <int kInFlight>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kInFlight) : "memory");
}

// The compiler does not know that wgmma is asynchronous. It moves no use of a pinned register across this point.
__device__ __forceinline__ void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ __forceinline__ void pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

// clang-format off
#define SNUG_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define SNUG_NAMES_64 SNUG_NAMES_32 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SNUG_NAMES_128 SNUG_NAMES_64 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SNUG_NAMES_256 SNUG_NAMES_128 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

#define SNUG_SUMS_8(i) "+f"(sum[i][0]), "+f"(sum[i][1]), "+f"(sum[i][2]), "+f"(sum[i][3])
#define SNUG_SUMS_32(i) SNUG_SUMS_8(i), SNUG_SUMS_8(i + 1), SNUG_SUMS_8(i + 2), SNUG_SUMS_8(i + 3)
#define SNUG_SUMS_64(i) SNUG_SUMS_32(i), SNUG_SUMS_32(i + 4)
#define SNUG_SUMS_128(i) SNUG_SUMS_64(i), SNUG_SUMS_64(i + 8)
#define SNUG_SUMS_256(i) SNUG_SUMS_128(i), SNUG_SUMS_128(i + 16)

// Starts sum[64, N] = a[64, 16] * transpose(b[N, 16]) + (add ? sum : 0) across the warpgroup. `b` describes shared
// memory; `a` does too, or is a fragment. IN0 to IN6 name the operands that follow the sums.
#define SNUG_WGMMA(N, IN0, IN1, IN2, IN3, IN4, IN5, IN6)                                                          \
  template <bool kTransposeA, bool kTransposeB>                                                                   \
  __device__ __forceinline__ void start_wgmma(float (&sum)[N / 8][4], uint64_t a, uint64_t b, bool add) {       \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " IN0 ", 0;\n"                                                   \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" SNUG_NAMES_##N "}, "                \
                 IN1 ", " IN2 ", p, 1, 1, " IN3 ", " IN4 "; }"                                                    \
                 : SNUG_SUMS_##N(0)                                                                               \
                 : "r"(int{add}), "l"(a), "l"(b), "n"(int{kTransposeA}), "n"(int{kTransposeB}));                  \
  }                                                                                                               \
  template <bool kTransposeB>                                                                                     \
  __device__ __forceinline__ void start_wgmma(float (&sum)[N / 8][4], const uint32_t (&a)[4], uint64_t b,       \
                                                bool add) {                                                       \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " IN0 ", 0;\n"                                                   \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" SNUG_NAMES_##N "}, "                \
                 "{" IN1 ", " IN2 ", " IN3 ", " IN4 "}, " IN5 ", p, 1, 1, " IN6 "; }"                             \
                 : SNUG_SUMS_##N(0)                                                                               \
                 : "r"(int{add}), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kTransposeB}));     \
  }
// clang-format on

SNUG_WGMMA(32, "%16", "%17", "%18", "%19", "%20", "%21", "%22")
SNUG_WGMMA(64, "%32", "%33", "%34", "%35", "%36", "%37", "%38")
SNUG_WGMMA(128, "%64", "%65", "%66", "%67", "%68", "%69", "%70")
SNUG_WGMMA(256, "%128", "%129", "%130", "%131", "%132", "%133", "%134")

}  // namespace snug::cuda::ptx
