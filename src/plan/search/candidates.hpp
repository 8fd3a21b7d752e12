// The policies that `auto` chooses from, and what each costs.
#pragma once

#include <compare>
#include <map>
#include <optional>

#include "plan/passes/graph_cache.hpp"
#include "plan/search/bounds.hpp"

namespace snug {

// A policy in a few numbers. Those without a comment are as in Policy.
struct Knobs {
  int64_t micro_batch, vocab_rows, prefetch;
  Shard shard;
  int64_t wave = 1;
  bool keeps_rounded_weights = false, keeps_fp8_weights = false;
  Offload offload = Offload::none;
  int64_t mlp_tiles = 1;
  bool may_keep_attention = false;  // whether `recomputed` goes through Recompute::all_but_attention

  // Raising one of these three frees device memory and costs time.
  // Each increment makes one more stage recompute its cheap ops, and after all stages, one more its matmuls. The first
  // stages go first: what they save is kept the longest.
  int64_t recomputed = 0;
  // That many groups, from the last: the next step needs those the latest, so the host has the most time for them.
  int64_t offloaded_groups = 0;
  // That many stages, from the first; one more offloads the gradients between the stages too.
  int64_t offloaded_stages = 0;

  // Raising this one frees host memory, of what is offloaded at all. First come the groups, then the adapters together,
  // and then each stage's activations.
  int64_t on_disk = 0;

  auto operator<=>(const Knobs&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm of clang-tidy 14
};

// A step's estimated time, and the largest sum of live buffers on each tier.
struct Needs {
  double seconds;
  Bytes bytes;
};

// Three ways to cost a setting of the knobs, each much slower than the one before: its bounds, its schedule and its
// packing. Each is done only once.
class Candidates {
 public:
  explicit Candidates(const Request& request);

  int64_t stages() const { return std::ssize(bounds_.graph().stages); }
  int64_t groups() const { return groups_up_to_.back(); }
  bool has_frozen_groups() const;
  bool has_fp8_weights() const { return has_fp8_weights_; }
  // The values of Knobs::on_disk that take all parameters there, and all that can go. They are 0 if nothing can.
  int64_t parameters_on_disk() const;
  int64_t most_on_disk() const { return parameters_on_disk() + (request_.has_disk ? stages() : 0); }
  // Of the time that the forward pass spends on FLOPs.
  double attention_share() const;
  Policy policy(const Knobs& knobs) const;

  double least_compute_seconds(const Knobs& knobs) { return bounds_.least_compute_seconds(policy(knobs)); }
  Bytes least_bytes(const Knobs& knobs);
  double least_seconds(const Knobs& knobs);
  const Needs& scheduled(const Knobs& knobs);
  // The arenas, which are a little larger than the live bytes.
  Bytes packed(const Knobs& knobs);

 private:
  struct Candidate {
    std::optional<Bytes> least_bytes, packed;
    std::optional<double> least_seconds;
    std::optional<Needs> scheduled;
  };

  const Request& request_;
  // Beside training, an evaluation holds less at every stage. So drafts leave it out, and only packing counts it.
  Request drafted_;
  GraphCache graphs_;
  Bounds bounds_;
  bool has_fp8_weights_ = false;
  // A block's frozen groups and its adapters count as one, so each increment of `offloaded_groups` frees about as much.
  // This has the count up to each group of the plan, itself included.
  std::vector<int64_t> groups_up_to_;
  std::vector<int64_t> on_disk_from_;  // for each group of the plan, the least Knobs::on_disk that takes it there
  std::map<Knobs, Candidate> candidates_;
};

}  // namespace snug
