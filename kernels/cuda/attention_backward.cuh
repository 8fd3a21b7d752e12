// What the sm_80 and sm_90 main kernels of attention's backward pass share. attention_backward.cu has the maths.
#pragma once

#include "kernels/cuda/attention_heads.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {

struct AttentionBackwardProblem {
  using Layout = AttentionBackwardLayout;

  op::AttentionBackward<Bf16> args;
  AttentionSizes sizes;
  Layout layout;

  // A `line` is a query head of a sequence.
  __device__ Layout::Statistics& statistics(int line, unsigned query) const {
    const int64_t first_run = int64_t{line} * (layout.padded_length / Layout::kQueries);
    return reinterpret_cast<Layout::Statistics*>(args.scratch)[first_run + query / Layout::kQueries];
  }

  template <class Form>
  __device__ AccumulatorMatrix<Form::kSize> plane(int index, int line) const {
    std::byte* start = args.scratch + layout.statistics_bytes + index * layout.plane_bytes;
    return {reinterpret_cast<float4*>(start) + int64_t{line} * layout.padded_length * (Form::kSize / 4)};
  }

  // Where heads are grouped, leaves a warp's dK and dV for the gather.
  template <class Form, class Sums>
  __device__ __forceinline__ void store_shares(int line, int key, Sums& d_keys, Sums& d_values) const {
    if (key >= layout.padded_length) return;
    plane<Form>(layout.splits, line).store(d_keys, key, 0);
    plane<Form>(layout.splits + 1, line).store(d_values, key, 0);
  }
};

void launch_backward_sm90(Context& context, const AttentionBackwardProblem& problem);

}  // namespace snug::cuda
