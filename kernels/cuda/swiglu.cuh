// SwiGLU of one element. Its own kernel and the matmuls' epilogue share these, so that recompute repeats the bits.
//   out = silu * up, with silu = gate * s and s = sigmoid(gate)
//   d_gate = d_out * up * (s + silu * (1 - s));  d_up = d_out * silu
#pragma once

namespace snug::cuda {

__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

__device__ __forceinline__ float swiglu(float gate, float up) { return gate * sigmoid(gate) * up; }

struct SwiGluGradients {
  float gate, up;
};

__device__ __forceinline__ SwiGluGradients swiglu_gradients(float d_out, float gate, float up) {
  const float s = sigmoid(gate), silu = gate * s;
  return {d_out * up * (s + silu * (1 - s)), d_out * silu};
}

}  // namespace snug::cuda
