// gelu(x) = x * (1 + tanh(u)) / 2 = x * sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3). The sigmoid keeps its
// digits in the negative tail, where 1 + tanh(u) cancels.
#pragma once

namespace snug::cuda {

// 2u = kGeluLinear x + kGeluCubic x^3
inline constexpr float kGeluLinear = 2 * 0.7978845608028654;
inline constexpr float kGeluCubic = kGeluLinear * 0.044715;

__device__ inline float gelu_sigmoid(float x) {
  return __fdividef(1, 1 + __expf(-x * (kGeluLinear + kGeluCubic * x * x)));
}

__device__ inline float gelu(float x) { return x * gelu_sigmoid(x); }

__device__ inline float gelu_slope(float x) {
  const float s = gelu_sigmoid(x);
  return s + x * s * (1 - s) * (kGeluLinear + 3 * kGeluCubic * x * x);
}

}  // namespace snug::cuda
