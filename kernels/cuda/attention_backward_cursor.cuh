// The order of work in Hopper's kernels for attention's backward pass.
#pragma once

#include "kernels/cuda/attention_backward.cuh"

namespace snug::cuda {

// A block's key tiles and their steps, which the producers and the consumers go through alike.
template <int kHead>
struct KeyTileCursor {
  static constexpr int kKeys = AttentionBackwardLayout::kKeys<kHead>;
  static constexpr int kQueries = AttentionBackwardLayout::sm90_step_queries(kHead);

  const AttentionBackwardProblem& problem;
  const Head head;
  const int split;
  int round = problem.first_round<kKeys>(split, head.sequence, problem.launch.begin);
  unsigned tiles = 0, turn = 0;  // key tiles and steps so far, which index the two rings

  __device__ __forceinline__ int first_key() const { return zigzag(split, round, problem.launch.splits) * kKeys; }
  __device__ __forceinline__ int first_query() const { return max(first_key(), problem.launch.begin); }
  __device__ __forceinline__ bool has_tile() const { return first_key() < problem.launch.end; }
  __device__ __forceinline__ void next_tile() { ++round, ++tiles; }

  // `last_sees` is the first visible key of the step's last query. If it is past this tile, so is every later query's.
  __device__ __forceinline__ bool has_step_after(int query, int last_sees) const {
    return query + kQueries < problem.launch.end && last_sees < first_key() + kKeys;
  }
};

}  // namespace snug::cuda
