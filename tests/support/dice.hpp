// Seeded choices for property tests.
#pragma once

#include <cstdlib>
#include <random>

#include "plan/policy.hpp"

namespace snug::test {

inline bool runs_in_full() { return std::getenv("SNUG_FULL_TESTS") != nullptr; }

// A block's matrices in NF4, its other weights and its adapters are a group each. So are the rows that LoRA trains.
inline int64_t most_groups(int64_t layers) { return 3 * layers + 5; }

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  // Both included.
  int64_t between(int64_t lowest, int64_t highest) {
    return lowest + static_cast<int64_t>(engine_() % (highest - lowest + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <class Level>
  Level up_to(Level highest) {
    return static_cast<Level>(between(0, static_cast<int64_t>(highest)));
  }

  // Half of them use a disk.
  Policy policy(int64_t batch_size, int64_t layers) {
    const bool uses_disk = one_in(2);
    Policy policy{.micro_batch = between(1, one_in(4) ? batch_size + 1 : (batch_size + 2) / 3),
                  .recompute = levels(layers + 2, Recompute::all),
                  .offload = levels(most_groups(layers), uses_disk ? Offload::disk : Offload::all),
                  .wave = between(1, 4),
                  .offloads_activation_gradients = one_in(2),
                  .prefetch = one_in(2) ? between(0, 1) : between(0, 5)};
    const int64_t odds = between(1, 3);
    while (std::ssize(policy.offloads_activations) < layers + 2) policy.offloads_activations.push_back(one_in(odds));
    policy.keeps_rounded_weights = one_in(2);
    policy.keeps_fp8_weights = one_in(2);
    if (uses_disk) policy.stages_on_disk = between(0, layers + 2);
    if (one_in(2)) policy.mlp_tiles = between(2, 4);
    return policy;
  }

 private:
  // All alike, or mixed.
  template <class Level>
  std::vector<Level> levels(int64_t count, Level highest) {
    std::vector<Level> levels(count, up_to(highest));
    if (one_in(3)) return levels;
    for (Level& level : levels) level = up_to(highest);
    return levels;
  }

  std::mt19937_64 engine_;
};

}  // namespace snug::test
