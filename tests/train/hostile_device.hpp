#pragma once

#include "runtime/device.hpp"

namespace snug::test {

// The CPU device with streams as loose as a card's streams. By the seed, each stream runs its ops as early as its waits
// allow, only when something waits for them, or in fits and starts.
std::unique_ptr<Device> open_hostile_cpu(uint64_t seed);

}  // namespace snug::test
