// Random numbers that depend on a key and an index alone, so no order, thread count or library version changes them.
#pragma once

#include <cstdint>
#include <string_view>

namespace snug {

// The output of SplitMix64 at position `index` of the stream `key`.
constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Derives an independent key for each named use of a seed.
constexpr uint64_t random_key(uint64_t seed, std::string_view name) {
  uint64_t key = random_bits(seed, 0);
  for (const char letter : name) key = random_bits(key, static_cast<unsigned char>(letter));
  return key;
}

}  // namespace snug
