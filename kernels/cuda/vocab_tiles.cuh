// The statistics that both fused vocab projections leave in scratch: a ScaledSum for each tile of the vocab and row.
#pragma once

#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/ptx/global_tile.cuh"
#include "kernels/cuda/ptx/register_tile.cuh"
#include "ops/vocab.hpp"

namespace snug::cuda {

// Stands for sum * 2^exponent.
struct alignas(8) ScaledSum {
  float exponent, sum;

  __device__ void add(ScaledSum other) {
    const float larger = fmaxf(exponent, other.exponent);
    sum = sum * ptx::exp2(exponent - larger) + other.sum * ptx::exp2(other.exponent - larger);
    exponent = larger;
  }
};

// cap * tanh(logit / cap). The stored logits are not capped: each kernel that reads them does it, in fp32.
class SoftCap {
 public:
  __device__ explicit SoftCap(float cap) : cap_(cap) { to_exponent_ = __fdividef(2 * kLog2E, cap); }

  __device__ float operator()(float logit) const { return __fmul_rn(cap_, tanh(logit)); }
  __device__ float slope(float logit) const { return 1 - tanh(logit) * tanh(logit); }

 private:
  // The hardware's tanh is good to only 11 bits, which at a cap of 30 would move a probability by over 1%.
  __device__ float tanh(float logit) const { return 1 - __fdividef(2, 1 + ptx::exp2(logit * to_exponent_)); }

  float cap_, to_exponent_;
};

// The op's target_logit for a row, from its stored logits.
__device__ inline float target_logit_of(const op::VocabStatistics<Bf16>& args, int64_t row, int32_t target) {
  if (target == kNoTarget || target >= args.shape.vocab) return 0;
  const float logit = load(args.logits + row * args.shape.padded_vocab, Span<1>{target})[0];
  return args.shape.soft_cap > 0 ? SoftCap(args.shape.soft_cap)(logit) : logit;
}

// One thread sums exp over the real columns of one row of a tile. chunk_at(column) reads that row's logits.
template <class ChunkAt>
__device__ __forceinline__ void sum_tile_row(const op::VocabStatistics<Bf16>& args, int tile, int row,
                                             ChunkAt chunk_at) {
  constexpr int kColumns = kVocabMultiple;
  const int rows = args.shape.rows, columns = args.shape.vocab - tile * kColumns;
  if (row >= rows || columns <= 0) return;

  float logits[kColumns];
#pragma unroll
  for (int column = 0; column < kColumns; column += kBf16Pack) {
    const auto values = values_of(chunk_at(column));
#pragma unroll
    for (int i = 0; i < kBf16Pack; ++i) logits[column + i] = values[i];
  }
  if (args.shape.soft_cap > 0) {
    const SoftCap cap(args.shape.soft_cap);
#pragma unroll
    for (float& logit : logits) logit = cap(logit);
  }
  if (columns < kColumns) {
#pragma unroll
    for (int column = 0; column < kColumns; ++column) logits[column] = column < columns ? logits[column] : -INFINITY;
  }

  // Four independent accumulators each, or every operation would wait for the one before.
  float largest[4] = {logits[0], logits[1], logits[2], logits[3]}, sums[4] = {};
#pragma unroll
  for (int column = 4; column < kColumns; ++column) largest[column % 4] = fmaxf(largest[column % 4], logits[column]);
  const float exponent = fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3])) * kLog2E;
#pragma unroll
  for (int column = 0; column < kColumns; ++column) {
    sums[column % 4] += ptx::exp2(fmaf(logits[column], kLog2E, -exponent));
  }
  reinterpret_cast<ScaledSum*>(args.scratch)[int64_t{tile} * rows + row] = {exponent,
                                                                            (sums[0] + sums[1]) + (sums[2] + sums[3])};
}

// Row tiles that traverse the vocab together: 2,048 rows stay in L2, and the weight leaves memory once for them.
inline constexpr int kVocabBand = 16;

// The sm80 and sm90 variants: snug's own matmul, which takes the softmax statistics as it goes. It writes every column
// of `logits` as plain bf16, and the statistics are those of the logits as rounded, and then capped.
void vocab_statistics_fused(Context& context, const op::VocabStatistics<Bf16>& args);
// Writes the logits and the tiles' sums.
void project_vocab_sm90(Context& context, const op::VocabStatistics<Bf16>& args);
// The same for the rows that have a target. Returns `args` with the scratch at the tiles' sums.
op::VocabStatistics<Bf16> project_vocab_skipping(Context& context, op::VocabStatistics<Bf16> args);
// The two matmuls on d_logits, of which it reads only the rows that have a target.
void vocab_gradients_skipping(Context& context, op::VocabGradients<Bf16> args);

}  // namespace snug::cuda
