#pragma once

#include "kernels/cuda/ptx/instructions.cuh"

namespace snug::cuda::ptx {

// tanh(x), given 2 x log2(e), to a few times 1e-7. tanh.approx would save an instruction, but its error of 2^-11, times
// a soft cap of 50, shows in the gradients.
__device__ __forceinline__ float tanh_from_exponent(float exponent) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(exp2(exponent) + 1));
  return fmaf(-2, reciprocal, 1);
}

}  // namespace snug::cuda::ptx
