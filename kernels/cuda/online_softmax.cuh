// The online softmax of a warp's rows of scores, a tile of keys at a time, in base 2.
#pragma once

#include <cfloat>

#include "kernels/cuda/ptx/register_tile.cuh"

namespace snug::cuda {

template <int kRows>
class OnlineSoftmax {
 public:
  // One for each of a lane's rows.
  struct Factors {
    float of_row[kRows / 8];

    template <class Out>
    __device__ __forceinline__ void apply_to(Out& out) const {
      out.for_each([&](float& value, int i, int) { value *= of_row[i]; });
    }
  };

  __device__ __forceinline__ OnlineSoftmax() {
    // Finite, so that a row which has seen no key yet subtracts no infinity from another.
    for_each_row([&](int i) { exponent_[i] = -FLT_MAX, sum_[i] = 0; });
  }

  // Raises each row's exponent to its largest scaled score. Returns the factors that rescale the output so far.
  template <class Scores>
  __device__ __forceinline__ Factors update_max(Scores& scores, float scale) {
    float largest[kRows / 8];
    for_each_row([&](int i) { largest[i] = scores.at(i, 0); });
    scores.for_each([&](float score, int i, int) { largest[i] = fmaxf(largest[i], score); });
    Factors rescale;
    for_each_row([&](int i) {
      const float of_tile = across_row(largest[i], [](float a, float b) { return fmaxf(a, b); });
      const float exponent = fmaxf(exponent_[i], of_tile * scale);
      rescale.of_row[i] = ptx::exp2(exponent_[i] - exponent);
      exponent_[i] = exponent;
      sum_[i] *= rescale.of_row[i];
    });
    return rescale;
  }

  // Turns the same scores into weights, 2^(score * scale - exponent).
  template <class Scores>
  __device__ __forceinline__ void exponentiate(Scores& scores, float scale) {
    scores.for_each([&](float& score, int i, int) {
      score = ptx::exp2(fmaf(score, scale, -exponent_[i]));
      sum_[i] += score;
    });
  }

  // Divides `out` by the sums, and stores the log-sum-exp of the first `rows` rows.
  template <class Out>
  __device__ __forceinline__ void finish(Out& out, float* log_sum_exp, int rows) const {
    Factors inverse;
    for_each_row([&](int i) {
      const float sum = across_row(sum_[i], [](float a, float b) { return a + b; });
      inverse.of_row[i] = __fdividef(1, sum);
      if (tile_column(0) == 0 && tile_row(i) < rows) log_sum_exp[tile_row(i)] = (exponent_[i] + __log2f(sum)) * kLn2;
    });
    inverse.apply_to(out);
  }

 private:
  template <class Visit>
  __device__ __forceinline__ static void for_each_row(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) visit(i);
  }

  float exponent_[kRows / 8];
  float sum_[kRows / 8];  // of this lane's columns only
};

}  // namespace snug::cuda
