// The gradients of two weights, summed over all threads' rows in a fixed order.
#pragma once

#include "base/dtype.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/cpu/threads.hpp"

namespace snug::cpu {

struct PairedSums {
  float *first, *second;  // +=, optional
  int64_t width;
  std::byte* scratch;
  int64_t second_width = width;  // at most `width`
};

inline int64_t paired_sums_scratch(int threads, int64_t width) {
  return threads * round_up(2 * width, kLineFloats) * size_of(DType::f32);
}

// Calls body(share, first, second) in parallel. Each call adds to its own two rows; a row is null if its sum is.
template <class Body>
void sum_over_shares(const Split& split, const PairedSums& sums, const Body& body) {
  const int64_t stride = round_up(2 * sums.width, kLineFloats);
  auto* partials = reinterpret_cast<float*>(sums.scratch);
  for_each_share(split, [&](Share share) {
    float* own = partials + share.index * stride;
    std::fill_n(own, 2 * sums.width, 0.0f);
    body(share, sums.first != nullptr ? own : nullptr, sums.second != nullptr ? own + sums.width : nullptr);
  });
  if (sums.first != nullptr) add_rows(partials, split.shares(), sums.width, stride, sums.first);
  if (sums.second != nullptr) add_rows(partials + sums.width, split.shares(), sums.second_width, stride, sums.second);
}

}  // namespace snug::cpu
