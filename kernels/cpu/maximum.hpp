#pragma once

#include "kernels/cpu/kernels.hpp"
#include "ops/fp8.hpp"

namespace snug::cpu {

// For an op's optional `maximum`. FP8 is not for speed on the CPU, so it is a pass of its own.
inline void take_maximum(Context& context, const float* x, int64_t count, float* maximum) {
  if (maximum != nullptr) run(context, op::Maximum<float>{{1, count}, x, maximum});
}

}  // namespace snug::cpu
