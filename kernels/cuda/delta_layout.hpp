// How the kernels of Gated DeltaNet divide their work, and what they leave in scratch.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/units.hpp"
#include "ops/delta_net.hpp"

namespace snug::cuda {

// A thread of the convolution takes a few channels through a run of tokens. It also reads the tokens beside its run, so
// runs are as long as leaves enough threads to fill a card.
struct ConvRuns {
  static constexpr int kChannels = 4;

  constexpr explicit ConvRuns(const ConvShape& shape)
      : tokens(std::clamp<int64_t>(shape.sequences * shape.length * shape.channels / kChannels / (1 << 15), 32, 512)),
        count(ceil_div(shape.sequences * shape.length, tokens)) {}

  int64_t tokens, count;
};

inline constexpr int kChunk = 64;  // tokens

// The factors of a chunk's tokens for one value head. G is the sum of g from the start of the chunk, or of the token's
// document if that is later. The norms are 1 / the lengths of q and k, and `query_scale` includes the op's scale.
struct ChunkFactors {
  // What the scans need.
  struct alignas(32) OfScan {
    float query[kChunk];  // exp(G) * query_scale, or 0 if the token's document starts in the chunk
    float read[kChunk];   // the same with key_norm
    float write[kChunk];  // exp(the last G - G) * key_norm, or 0 unless the token is in the chunk's last document
    float carry;          // exp(the last G), or 0 if a document starts in the chunk
    float unused[7];
  } scan;
  float log_decay[kChunk];  // G
  float query_scale[kChunk], key_norm[kChunk];
  int32_t first[kChunk];  // of the token's document, from the chunk's start: below 0 if it began earlier
};

// The offsets of the arrays in scratch. Each has an entry for every chunk of every value head of every sequence.
struct DeltaScratch {
  constexpr explicit DeltaScratch(const DeltaShape& shape)
      : entries(shape.sequences * ceil_div(shape.length, kChunk) * shape.value_heads),
        scores(solver + entries * kChunk * kChunk * 2),
        factors(scores + entries * kChunk * kChunk * 2),
        forward_bytes(factors + entries * int64_t{sizeof(ChunkFactors)}),
        d_states(states + entries * shape.value_size * shape.key_size * 2),
        updates(d_states + entries * shape.value_size * shape.key_size * 2),
        partial_sums(updates + entries * shape.value_size * kChunk * 2),
        backward_bytes(partial_sums + 2 * entries * 4) {}

  int64_t entries;
  int64_t solver = 0, scores, factors, forward_bytes;
  int64_t states = forward_bytes, d_states, updates, partial_sums, backward_bytes;
};

}  // namespace snug::cuda
