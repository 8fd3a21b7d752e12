#pragma once

namespace snug::cuda::ptx {

// Good to 2 ulp, without the refinement that makes sqrtf exact.
__device__ __forceinline__ float square_root(float x) {
  float root;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(x));
  return root;
}

}  // namespace snug::cuda::ptx
