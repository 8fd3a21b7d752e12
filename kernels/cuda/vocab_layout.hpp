// The scratch of the vocab kernels. Its size is the same with and without kSkipsRows, so that a plan's bytes do not
// depend on the data.
#pragma once

#include <algorithm>

#include "base/units.hpp"
#include "kernels/cuda/kernels.hpp"
#include "ops/vocab.hpp"

namespace snug::cuda {

// With kSkipsRows, the scratch begins with a list of the rows, and with two numbers that bound those with a target.
inline int64_t row_list_bytes(const VocabShape& shape) { return round_up((shape.rows + 2) * size_of(DType::i32), 256); }

// The list, and a maximum and a sum for each row and each tile of the vocab.
inline int64_t fused_statistics_bytes(const VocabShape& shape) {
  return row_list_bytes(shape) + ceil_div(shape.vocab, kVocabMultiple) * shape.rows * 2 * size_of(DType::f32);
}

// cuBLASLt's workspace, or the list and partial sums. These may take what the statistics have just given back.
inline int64_t vocab_gradients_bytes(const Machine& machine, const VocabShape& shape) {
  return std::max(cublas_workspace_bytes(machine), fused_statistics_bytes(shape));
}

}  // namespace snug::cuda
