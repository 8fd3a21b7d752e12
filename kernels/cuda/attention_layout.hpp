// How attention's work and scratch are cut up: pure functions of the shape, so that every card gives the same bits.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/attention.hpp"

namespace snug::cuda {

// Heads that are not whole 16-byte chunks have one slow kernel, up to size 128 and without a soft cap.
inline bool has_kernel_for(const AttentionShape& shape) {
  return shape.head_size % 8 == 0 ? shape.head_size <= kLargestHead : shape.head_size <= 128 && shape.soft_cap == 0;
}

// The head size that the kernels compute at: 64, 128 or 256.
int padded_head_size(const AttentionShape& shape);

// A `line` is a query head of a sequence, and a `group` is the lines that share a KV head.
//
// A `shape.kernel.tiling` of n > 0 forces subsets of at most n lines and chunks of 256 queries, so that a check can
// reach at a small shape what only large shapes do. It is never offered as a variant.
struct AttentionBackwardLayout {
  static constexpr int kQueries = 32;  // in a run; a step is whole runs

  // What the main kernel needs to know of a run of queries.
  struct alignas(16) Statistics {
    float exponent[kQueries];  // the log-sum-exp, in base 2
    float minus_delta[kQueries];
    int first_key[kQueries];
  };

  // One launch of the main kernel, over a subset of the lines and a chunk of their queries, and the gather after it.
  struct Launch {
    int first_line, lines;
    int begin, end;                    // the chunk, which begins on a key tile's edge
    int splits;                        // blocks that share one line's key tiles
    int summed_keys;                   // earlier launches have left sums in the shares of the keys before this one
    int first_group, finished_groups;  // whose dK and dV are complete after this launch
  };

  // The keys that a block holds at a time.
  template <int kPaddedHeadSize>
  static constexpr int kKeys = kPaddedHeadSize > 128 ? 64 : 128;

  // On Hopper each of two warpgroups computes 64 rows of a step's dQ. Above head size 64 they share the same rows.
  static constexpr int sm90_step_queries(int padded_head_size) { return padded_head_size == 64 ? 128 : 64; }

  explicit AttentionBackwardLayout(const AttentionShape& shape);

  std::vector<Launch> launches() const;
  int64_t scratch_bytes() const { return statistics_bytes + 2 * shares_bytes + planes_bytes; }

  int length, groups, group;
  int tile_keys;      // kKeys, at this shape
  int step_queries;   // queries per step of the main loop
  int padded_length;  // whole steps
  int subset_lines;   // at most: either whole groups, or a part of one
  int chunk;          // queries, at most
  int blocks;         // in a launch, at most
  bool has_shares;    // whether dK and dV are sums over several lines or chunks

  // The scratch holds each run's Statistics and then fp32 matrices, as wide as the padded head size. For each line of
  // a subset there is a share of dK and one of dV, of `padded_length` rows. For each block there is a plane: its part
  // of dQ, of `chunk` rows.
  int64_t statistics_bytes, shares_bytes, planes_bytes;
};

}  // namespace snug::cuda
