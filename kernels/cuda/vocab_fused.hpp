// The sm80 and sm90 variants of vocab_statistics: snug's own matmul, which takes the softmax statistics as it goes.
#pragma once

#include "kernels/cuda/kernels.hpp"
#include "ops/vocab.hpp"

namespace snug::cuda {

// Writes every column of `logits` as plain bf16. The statistics are those of the logits as rounded.
void vocab_statistics_fused(Context& context, const op::VocabStatistics<Bf16>& args);

}  // namespace snug::cuda
