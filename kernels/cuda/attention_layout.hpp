// How attention's work and scratch are cut up: pure functions of the shape, so that every card gives the same bits.
#pragma once

#include <cstdint>

#include "ops/attention.hpp"

namespace snug::cuda {

// The head size that the kernels compute at: 64 or 128.
int padded_head_size(const AttentionShape& shape);

struct AttentionBackwardLayout {
  static constexpr int kKeys = 128;    // that a block holds at a time
  static constexpr int kQueries = 32;  // in a run; a step is whole runs
  static constexpr int kMostSplits = 16;

  // What the main kernel needs to know of a run of queries.
  struct alignas(16) Statistics {
    float exponent[kQueries];  // the log-sum-exp, in base 2
    float minus_delta[kQueries];
    int first_key[kQueries];
  };

  // On Hopper a step's dQ is two squares of 64, one for each warpgroup.
  static constexpr int sm90_step_queries(int padded_head_size) { return 2 * 64 * 64 / padded_head_size; }

  explicit AttentionBackwardLayout(const AttentionShape& shape);

  int step_queries;   // queries per step of the main loop
  int padded_length;  // whole steps
  int splits;         // blocks that share one head's key tiles

  // The scratch holds each run's Statistics, then fp32 planes of [sequences, heads, padded_length, padded head size]:
  // each split's share of dQ and, where heads are grouped, each query head's share of dK and of dV.
  int64_t statistics_bytes, plane_bytes;
  int planes;
};

}  // namespace snug::cuda
