// All the policies that the search may choose, as ranges of one knob. They do not depend on the memory limits, so more
// memory only adds to those that fit. What a user can force is among them too, or close to one that is.
#pragma once

#include "plan/search/candidates.hpp"
#include "plan/search/search.hpp"

namespace snug {

// The higher the knob, the less device memory, and the more time and host memory.
struct KnobRange {
  Knobs knobs;
  int64_t Knobs::*knob;
  int64_t lowest, highest;

  Knobs at(int64_t value) const {
    Knobs turned = knobs;
    turned.*knob = value;
    return turned;
  }
};

class Ranges {
 public:
  Ranges(const Request& request, const Fixed& fixed, Candidates& candidates, bool uses_disk);

  int64_t most_on_disk() const { return uses_disk_ ? candidates_.most_on_disk() : 0; }

  // Each micro-batch, size of the loss's chunks, tiling and sharding, with as little recompute as is allowed and no
  // offload.
  std::vector<Knobs> starts() const;
  // The ways to save memory from one of those.
  std::vector<KnobRange> from(const Knobs& start) const;
  // The few that need the least memory. Where none of these fits, nothing counts as fitting.
  std::vector<KnobRange> most_frugal() const;

 private:
  double compute_seconds(int64_t micro_batch, int64_t vocab_rows) const;
  std::vector<int64_t> micro_batches() const;
  bool saves_compute(int64_t micro_batch) const;
  std::vector<int64_t> vocab_rows(int64_t micro_batch) const;
  std::vector<int64_t> mlp_tiles(int64_t micro_batch) const;
  std::vector<Shard> shardings() const;
  std::vector<int64_t> waves(int64_t micro_batch) const;
  int64_t most_recomputed() const;
  int64_t next_even_recompute(int64_t recomputed) const;
  Knobs start_with(int64_t micro_batch, int64_t vocab_rows, Shard shard) const;
  bool may(Offload offload) const { return std::min(fixed_.offload.value_or(offload), Offload::all) == offload; }
  void add_ranges(const Knobs& knobs, std::vector<KnobRange>& ranges) const;
  std::vector<KnobRange> with_all_on_disk(std::vector<KnobRange> ranges) const;

  const Request& request_;
  const Fixed& fixed_;
  Candidates& candidates_;
  bool uses_disk_, may_keep_attention_;
};

}  // namespace snug
