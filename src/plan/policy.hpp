#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/memory_levels.hpp"

namespace snug {

constexpr const char* name_of(Shard shard) {
  return shard == Shard::none ? "none" : shard == Shard::optimizer ? "optimizer" : "all";
}

inline constexpr int64_t kUsualVocabRows = 2048;

// How the step is to run. None of it changes the maths. A list that ends early means `none` or false for the rest.
struct Policy {
  int64_t micro_batch;
  std::vector<Recompute> recompute;  // of each stage
  std::vector<Offload> offload;      // of each group of parameters

  // How many micro-batches go through a stage before the next stage begins. With 1, micro-batches are the outer loop.
  int64_t wave = 1;
  // For each stage, whether its output and saved activations are offloaded to the host; and likewise for the gradients
  // between stages.
  std::vector<bool> offloads_activations;
  bool offloads_activation_gradients = false;
  int64_t stages_on_disk = 0;  // of that many stages, from the first, what is offloaded goes on to the disk

  int64_t prefetch = 1;  // stages
  Shard shard = Shard::none;

  int64_t vocab_rows = kUsualVocabRows;  // in a chunk of the loss, unless the request fixes them
  int64_t mlp_tiles = 1;
  // Whether the host keeps its trained weights in the device's dtype too, as the update writes them. If not, it rounds
  // them at every fetch.
  bool keeps_rounded_weights = false;
  // Whether the weights' FP8 copies last through a forward-backward pass. If not, each visit makes those that it needs.
  bool keeps_fp8_weights = false;

  Recompute recompute_of(size_t stage) const { return stage < recompute.size() ? recompute[stage] : Recompute::none; }
  Offload offload_of(size_t group) const { return group < offload.size() ? offload[group] : Offload::none; }
  bool is_offloaded(size_t stage) const { return stage < offloads_activations.size() && offloads_activations[stage]; }
  bool is_on_disk(size_t stage) const { return is_offloaded(stage) && static_cast<int64_t>(stage) < stages_on_disk; }
};

}  // namespace snug
