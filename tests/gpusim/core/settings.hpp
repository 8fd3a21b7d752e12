// The simulated machine, as scripts/gpusim.sh describes it in the environment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpusim {

constexpr uint32_t kMaxThreadsPerBlock = 1024;
constexpr uint32_t kMaxBlockZ = 64;
constexpr uint32_t kMaxGridX = 0x7fffffff;
constexpr uint32_t kMaxGridYZ = 65535;
constexpr uint32_t kSharedWithoutOptIn = 48 << 10;

struct Card {
  std::string_view name;
  int architecture;  // 86 is sm_86
  int multiprocessors;
  int threads_per_multiprocessor;
  int shared_per_multiprocessor;
  int shared_per_block;
  int l2_bytes;
  uint64_t memory;
};

// One --fail.
struct Failure {
  enum class How { error, sticky, async, hang, kill, slow };

  std::string name;
  uint64_t use;  // from 1
  How how;
};

struct Settings {
  Card card;
  std::vector<int> visible_cards;  // for each of CUDA's ordinals, the card's number in the machine
  int driver_version;              // 13000 is CUDA 13.0; 0 is no driver
  uint64_t seed;                   // 0 runs blocks in index order
  bool dry;
  bool epilogues;
  bool refuses_epilogues;        // in the product, though the heuristic offers them
  bool calls_epilogues_invalid;  // where it refuses one
  bool check_unwritten;
  uint64_t graph_bytes;     // of the card's memory, for each uploaded graph
  uint64_t library_bytes;   // of it, for the kernels that cuBLASLt loads at its first product
  uint64_t withheld_bytes;  // of it, shown as free and never given
  uint64_t most_pinned_bytes, most_pinned_at_once;
  uint64_t split_depth;  // an algorithm that may split k drops what is left beyond whole tiles of this; 0 for no fault
  int nccl_version;      // 22809 is 2.28.9
  std::string counts_file;
  // Regular expressions for the names of kernels that are to go wrong; empty for none.
  std::string spoiled, hanging, crashing;
};

const Settings& settings();

// These are read apart, because a call that needs no card must not settle which cards a later fork sees.
struct CallSettings {
  std::string calls_file;
  std::optional<uint64_t> rank;   // as a launcher gave it
  std::vector<Failure> failures;  // this rank's
};

const CallSettings& call_settings();

}  // namespace gpusim
