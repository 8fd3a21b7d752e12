#pragma once

#include "base/nf4.hpp"
#include "kernels/cuda/reduce.cuh"

namespace snug::cuda {

// The 256 values of nested scales, across a warp's registers: in shared memory, their lookups would meet bank
// conflicts.
class NestedValues {
 public:
  __device__ explicit NestedValues(const Nf4Header& header) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) own_[part] = header.nested_values[part * kLanes + threadIdx.x % kLanes];
  }

  // The whole warp calls it.
  __device__ float operator[](int code) const {
    float found = 0;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const float candidate = __shfl_sync(kAllLanes, own_[part], code % kLanes);
      if (code / kLanes == part) found = candidate;
    }
    return found;
  }

 private:
  static constexpr int kParts = 256 / kLanes;
  float own_[kParts];
};

}  // namespace snug::cuda
