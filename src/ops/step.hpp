// The two small structs through which the host and a step's kernels communicate. Both live in device memory, so that
// every step launches the same kernels with the same arguments.
#pragma once

#include "base/dtype.hpp"

namespace snug {

// What changes from step to step.
struct StepScalars {
  static constexpr DType kDType = DType::f32;
  float loss_scale;  // 1 / the number of terms in the whole batch's loss
  float lr;
  float first_correction;   // 1 - beta1^step
  float second_correction;  // 1 - beta2^step
  float average_weight;     // Adafactor: step^-0.8, the weight of the new value in its averages
  float relative_step;      // Adafactor: min(lr, 1 / sqrt(step))
  float sequence_scale;     // 1 / the number of the whole batch's sequences that have a target
  uint32_t rounding_key;    // compact AdamW: the step's random bits
};

// What a step adds up.
struct StepTotals {
  static constexpr DType kDType = DType::f64;
  double loss;          // summed over its terms
  double grad_squares;  // summed over all gradients
  double balance;       // the experts' balancing loss, summed over the sequences
  uint64_t arrivals;    // lets a kernel tell which of its blocks ends last; zero between kernels
};

}  // namespace snug
