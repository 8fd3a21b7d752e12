// Seeded choices for property tests.
#pragma once

#include <cstdlib>
#include <random>

#include "plan/policy.hpp"

namespace snug::test {

inline bool runs_in_full() { return std::getenv("SNUG_FULL_TESTS") != nullptr; }

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  // Both included.
  int64_t between(int64_t lowest, int64_t highest) {
    return lowest + static_cast<int64_t>(engine_() % (highest - lowest + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }

  Policy policy(int64_t batch_size, int64_t layers) {
    Policy policy{.micro_batch = between(1, one_in(4) ? batch_size + 1 : (batch_size + 2) / 3),
                  .recompute = three_ways<Recompute>(layers + 2),
                  .offload = three_ways<Offload>(2 * layers + 3),  // adapters are groups of their own
                  .wave = between(1, 4),
                  .offloads_activation_gradients = one_in(2),
                  .prefetch = one_in(2) ? between(0, 1) : between(0, 5)};
    const int64_t odds = between(1, 3);
    while (std::ssize(policy.offloads_activations) < layers + 2) policy.offloads_activations.push_back(one_in(odds));
    policy.keeps_rounded_weights = one_in(2);
    policy.keeps_fp8_weights = one_in(2);
    return policy;
  }

 private:
  // All alike, or mixed.
  template <class Choice>
  std::vector<Choice> three_ways(int64_t count) {
    std::vector<Choice> choices(count, static_cast<Choice>(between(0, 2)));
    if (one_in(3)) return choices;
    for (Choice& choice : choices) choice = static_cast<Choice>(between(0, 2));
    return choices;
  }

  std::mt19937_64 engine_;
};

}  // namespace snug::test
