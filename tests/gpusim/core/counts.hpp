// What --counts reports.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace gpusim {

struct Traffic {
  uint64_t bytes = 0;
  uint64_t sectors = 0;
};

struct KernelCounts {
  uint64_t launches = 0;
  uint64_t instructions = 0;
  Traffic global_loads;
  Traffic global_stores;
  uint64_t shared_wavefronts = 0;
  uint64_t bank_conflicts = 0;
  uint64_t tensor_instructions = 0;
  uint64_t tensor_instructions_during_copy = 0;
  uint64_t tensor_flops = 0;
  uint64_t local_bytes = 0;
  uint64_t dynamic_shared_bytes = 0;  // the most, where all others are sums
};

using Counts = std::map<std::string, KernelCounts>;

struct CollectiveCounts {
  uint64_t calls = 0;
  uint64_t bytes = 0;
};

struct RankCounts {
  std::optional<int> rank;  // set if there are others
  std::map<std::string, CollectiveCounts> collectives;
  uint64_t graph_launches = 0;
  uint64_t commands_outside_graphs = 0;
};

void write_counts(const Counts& counts, const RankCounts& rank_counts, uint64_t peak_device_bytes,
                  uint64_t peak_pinned_bytes);

}  // namespace gpusim
