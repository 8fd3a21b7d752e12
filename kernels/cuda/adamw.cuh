// AdamW's arithmetic on one element, for the full and the compact state.
#pragma once

#include "kernels/cuda/clipping.cuh"
#include "ops/optimizer.hpp"

namespace snug::cuda {

// What is the same for every parameter in a step.
struct AdamWStep {
  bool is_finite;
  float clip, shrink, size;
  float first_gain, second_keep, second_gain, second_scale, epsilon;

  // Every thread of the block calls it. One works it out, because most cards are slow in double.
  template <class Args>
  __device__ static AdamWStep read(const Args& args) {
    __shared__ AdamWStep step;
    if (threadIdx.x == 0) {
      const AdamWSettings& settings = args.settings;
      const StepScalars scalars = *args.scalars;
      const StepTotals totals = *args.totals;
      step = {.is_finite = cuda::is_finite(totals),
              .clip = clip_factor(totals, settings.clip),
              .shrink = static_cast<float>(1 - scalars.lr * settings.weight_decay),
              .size = scalars.lr / scalars.first_correction,
              .first_gain = static_cast<float>(1 - settings.beta1),
              .second_keep = static_cast<float>(settings.beta2),
              .second_gain = static_cast<float>(1 - settings.beta2),
              .second_scale = 1 / sqrtf(scalars.second_correction),
              .epsilon = static_cast<float>(settings.epsilon)};
    }
    __syncthreads();
    return step;
  }

  __device__ void update_moments(float gradient, float& first, float& second) const {
    gradient *= clip;
    first += (gradient - first) * first_gain;
    second = second * second_keep + second_gain * gradient * gradient;
  }

  __device__ float divisor(float root_of_second) const { return root_of_second * second_scale + epsilon; }
};

}  // namespace snug::cuda
