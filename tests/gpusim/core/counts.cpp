#include "gpusim/core/counts.hpp"

#include <fstream>

#include "gpusim/core/fault.hpp"
#include "gpusim/core/settings.hpp"

namespace gpusim {

void write_counts(const Counts& counts, const RankCounts& rank_counts, uint64_t peak_device_bytes,
                  uint64_t peak_pinned_bytes) {
  const std::string path = settings().counts_file + (rank_counts.rank ? fmt::format(".{}", *rank_counts.rank) : "");
  std::ofstream file(path);
  file << fmt::format(R"({{"device": "gpusim {}", "peak_device_bytes": {}, "peak_pinned_bytes": {}, "kernels": {{)",
                      settings().card.name, peak_device_bytes, peak_pinned_bytes);
  const char* separator = "\n";
  for (const auto& [name, c] : counts) {
    file << std::exchange(separator, ",\n")
         << fmt::format(R"(  "{}": {{"launches": {}, "instructions": {}, "global_load_bytes": {}, )"
                        R"("global_load_sectors": {}, "global_store_bytes": {}, "global_store_sectors": {}, )"
                        R"("shared_wavefronts": {}, "bank_conflicts": {}, "tensor_instructions": {}, )"
                        R"("tensor_instructions_during_copy": {}, "tensor_flops": {}, "local_bytes": {}, )"
                        R"("dynamic_shared_bytes": {}}})",
                        name, c.launches, c.instructions, c.global_loads.bytes, c.global_loads.sectors,
                        c.global_stores.bytes, c.global_stores.sectors, c.shared_wavefronts, c.bank_conflicts,
                        c.tensor_instructions, c.tensor_instructions_during_copy, c.tensor_flops, c.local_bytes,
                        c.dynamic_shared_bytes);
  }
  file << "\n}, \"collectives\": {";
  separator = "\n";
  for (const auto& [name, c] : rank_counts.collectives) {
    file << std::exchange(separator, ",\n")
         << fmt::format(R"(  "{}": {{"calls": {}, "bytes": {}}})", name, c.calls, c.bytes);
  }
  file << "\n}, "
       << fmt::format(R"("graph_launches": {}, "commands_outside_graphs": {})", rank_counts.graph_launches,
                      rank_counts.commands_outside_graphs)
       << "}\n";
  file.close();
  if (!file) fail("cannot write the counts to {}", path);
}

}  // namespace gpusim
