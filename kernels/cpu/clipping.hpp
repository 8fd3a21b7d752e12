// The finiteness check and the gradient clipping that the optimizers share.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops/step.hpp"

namespace snug::cpu {

inline bool is_finite(const StepTotals& totals) {
  return std::isfinite(totals.loss) && std::isfinite(totals.grad_squares);
}

// What every gradient is multiplied by.
inline double clip_factor(const StepTotals& totals, double clip) {
  return clip > 0 ? std::min(1.0, clip / (std::sqrt(totals.grad_squares) + 1e-6)) : 1.0;
}

}  // namespace snug::cpu
