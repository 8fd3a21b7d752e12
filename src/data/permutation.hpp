#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/random.hpp"

namespace snug {

// The image of `index` under the permutation of [0, size) that `key` chooses. A Feistel network permutes the smallest
// range with an even number of bits that covers `size`. A result outside [0, size) is permuted again (cycle walking).
constexpr int64_t permute(int64_t index, int64_t size, uint64_t key) {
  constexpr int kRounds = 8;
  constexpr int kFewestBits = 4;  // narrower halves favour some orders
  const auto limit = static_cast<uint64_t>(size);
  const int bits = std::max(kFewestBits, static_cast<int>(std::bit_width(limit - 1) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  auto value = static_cast<uint64_t>(index);
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t low = value & mask;
      value = low << bits | ((value >> bits ^ random_bits(random_bits(key, round), low)) & mask);
    }
  } while (value >= limit);
  return static_cast<int64_t>(value);
}

}  // namespace snug
