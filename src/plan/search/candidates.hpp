// The policies that `auto` chooses from, and what each costs.
#pragma once

#include <compare>
#include <map>
#include <optional>

#include "plan/passes/graph_cache.hpp"
#include "plan/policy.hpp"
#include "plan/search/estimate.hpp"

namespace snug {

// A policy in a few numbers. Raising `recomputed`, `offloaded_groups` or `offloaded_stages` frees device memory and
// costs time.
struct Knobs {
  int64_t micro_batch;
  // Each increment makes one more stage recompute its cheap ops, and after all stages, one more its matmuls. The first
  // stages go first: what they save is kept the longest.
  int64_t recomputed = 0;
  // That many groups, from the last: the next step needs those the latest, so the host has the most time for them.
  Offload offload = Offload::none;
  int64_t offloaded_groups = 0;
  // That many stages, from the first; one more offloads the gradients between the stages too.
  int64_t offloaded_stages = 0;
  int64_t waves = 0;  // in a step; with 0, each micro-batch is its own, unless the ranks share out the weights

  auto operator<=>(const Knobs&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm of clang-tidy 14
};

using Bytes = PerTier<int64_t>;

// Plans each setting of the knobs once, under one way of sharding.
class Candidates {
 public:
  Candidates(const Request& request, int64_t prefetch, Shard shard);

  Shard shard() const { return shard_; }
  int64_t stages() const { return stages_; }
  int64_t groups() const { return groups_; }
  Policy policy(const Knobs& knobs) const;

  const Estimate& estimate(const Knobs& knobs) { return candidate(knobs).estimate; }
  // The largest sum of live buffers, which is quick to find. Packing needs a little more, and takes much longer.
  Bytes live(const Knobs& knobs) { return candidate(knobs).live; }
  Bytes packed(const Knobs& knobs);

 private:
  struct Candidate {
    Estimate estimate;
    Bytes live;
    std::optional<Bytes> packed;
  };
  Candidate& candidate(Knobs knobs);

  const Request& request_;
  // Beside training, an evaluation holds less at every stage. So drafts leave it out, and only packing counts it.
  Request drafted_;
  GraphCache graphs_;
  int64_t prefetch_;
  Shard shard_;
  int64_t stages_;
  // Adapters count as one with the frozen group before them, so each increment of `offloaded_groups` frees about as
  // much.
  int64_t groups_ = 0;
  std::vector<int64_t> groups_up_to_;  // each group of the plan, itself included
  std::map<Knobs, Candidate> candidates_;
};

}  // namespace snug
