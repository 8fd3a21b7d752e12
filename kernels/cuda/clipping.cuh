// The finiteness check and gradient clipping. Most cards are slow in fp64, so one thread per block calls these.
#pragma once

#include "ops/step.hpp"

namespace snug::cuda {

__device__ inline bool is_finite(const StepTotals& totals) {
  return isfinite(totals.loss) && isfinite(totals.grad_squares);
}

// What every gradient is multiplied by.
__device__ inline float clip_factor(const StepTotals& totals, double clip) {
  constexpr double kClipEpsilon = 1e-6;
  return static_cast<float>(clip > 0 ? min(1.0, clip / (sqrt(totals.grad_squares) + kClipEpsilon)) : 1.0);
}

}  // namespace snug::cuda
