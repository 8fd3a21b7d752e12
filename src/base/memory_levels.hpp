// The ways to save memory, as a config, a plan and a checkpoint all name them.
#pragma once

#include <cstdint>

namespace snug {

// What a stage's backward pass computes again.
enum class Recompute : uint8_t {
  none,
  cheap,              // the norms and activation functions
  all_but_attention,  // whose output is small, and in a long sequence most of the work
  all,
};

// The next two together decide a group's Placement.

// What of a group of parameters lives on the host.
enum class Offload : uint8_t {
  none,
  optimizer,  // master weights and state. Weights come once a step, and gradients leave once.
  all,        // those, and between the stages that use them, weights and gradients too
  disk,       // as `all`, but on disk. Frozen weights stay in the model's own files
};

// What is sharded over the ranks, as in ZeRO. The levels mirror those of Offload, and the two can be combined.
enum class Shard : uint8_t { none, optimizer, all };

}  // namespace snug
