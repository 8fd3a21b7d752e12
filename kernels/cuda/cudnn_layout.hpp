// How attention is mapped to cuDNN: which shapes it takes, in what slices, and with how much workspace. Pure functions,
// so that a plan needs neither a card nor the library.
#pragma once

#include <array>
#include <vector>

#include "kernels/cuda/kernels.hpp"
#include "ops/attention.hpp"

namespace snug::cuda {

// The tilings of attention's library family. Only the first is listed: the others are the kernel benchmark's peers.
enum class CudnnMode : uint8_t {
  sliced,     // deterministic, in slices that bound the workspace
  whole,      // deterministic, in one call
  unordered,  // cuDNN's default, which sums dQ with atomics
};

inline CudnnMode mode_of(const AttentionShape& shape) { return static_cast<CudnnMode>(shape.kernel.tiling); }

// cuDNN has no document mask (first_visible), so packed rows are ruled out too. snug asks it for no window or soft cap.
bool cudnn_takes(const Machine& machine, const AttentionShape& shape);
// Only where its backward pass gives the same bits each time.
bool cudnn_takes_backward(const Machine& machine, const AttentionShape& shape);

// Part of a buffer as cuDNN sees it: [sequences, heads, length, head size], counted in elements.
struct CudnnView {
  int64_t start;
  std::array<int64_t, 4> sizes, strides;
};

// One call: some sequences, and some of their KV heads with the query heads that read them.
struct CudnnSlice {
  CudnnView query, key, value;  // of qkv, and of d_qkv
  CudnnView out;                // and d_out
  CudnnView log_sum_exp;
};

CudnnSlice cudnn_forward_slice(const AttentionShape& shape);
std::vector<CudnnSlice> cudnn_backward_slices(const AttentionShape& shape);

// Upper bounds. What an engine takes is known only on a card, where one that wants more is passed over.
int64_t cudnn_forward_scratch();
int64_t cudnn_backward_scratch(const AttentionShape& shape);

}  // namespace snug::cuda
