#pragma once

namespace snug::cuda::ptx {

// One instruction, with a relative error of 2^-11: an eighth of a rounding to bf16.
__device__ __forceinline__ float approximate_tanh(float x) {
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace snug::cuda::ptx
