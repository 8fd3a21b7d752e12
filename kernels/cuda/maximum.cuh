// The largest magnitude that a kernel reads or writes, for FP8's scales. A thread spends one or two instructions on a
// pair of elements, and a team of threads one atomic. A maximum, unlike a sum, does not depend on the blocks' order.
#pragma once

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"

namespace snug::cuda {

// Call this before the kernel that takes the maximum. Null is allowed.
inline void clear_maximum(const Context& context, float* maximum) {
  if (maximum != nullptr) check(cudaMemsetAsync(maximum, 0, sizeof(float), context.stream), "clearing a maximum");
}

class RunningMaximum {
 public:
  template <int N>
  __device__ void note(const Bf16s<N>& pack) {
    if constexpr (N == 1) {
      note_pair(pack.bits);
    } else {
#pragma unroll
      for (const uint32_t pair : pack.pairs) note_pair(pair);
    }
  }

  // Rounds the values for a store, and notes them.
  template <int N>
  __device__ Bf16s<N> round(const Floats<N>& values) {
    const Bf16s<N> pack = round_to_bf16(values);
    note(pack);
    return pack;
  }

  // Every thread of the block must call this. Null is allowed.
  __device__ void finish(float* maximum) const {
    if (maximum == nullptr) return;
    // The bits of a magnitude order as the number does, with NaN above infinity.
    const uint32_t own = max(pair_ << 16 & 0x7fff0000, pair_ & 0x7fff0000);
    const uint32_t bits = reduce_team(own, [](uint32_t a, uint32_t b) { return max(a, b); });
    if (threadIdx.x == 0) atomicMax(reinterpret_cast<uint32_t*>(maximum), bits);
  }

 private:
  __device__ void note_pair(uint32_t pair) {
    const uint32_t magnitudes = pair & 0x7fff7fff;
    __nv_bfloat162 a, b;
    memcpy(&a, &pair_, sizeof(a));
    memcpy(&b, &magnitudes, sizeof(b));
    a = __hmax2_nan(a, b);
    memcpy(&pair_, &a, sizeof(a));
  }

  uint32_t pair_ = 0;  // the maxima of the even and of the odd elements, in bf16
};

}  // namespace snug::cuda
