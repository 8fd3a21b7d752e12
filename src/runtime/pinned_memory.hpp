#pragma once

#include <set>

#include "runtime/device.hpp"

namespace snug {

// Host memory for a card's copies. It is pinned in pieces, because systems limit both what one call pins and the total.
// What they refuse stays pageable, which only keeps its copies from overlapping the compute.
class PinnedMemory {
 public:
  // Zeros, pinned from the start as far as the system allows. The result must not outlive this object.
  Memory allocate(int64_t bytes);

  // How many of the bytes at `start` one copy may take: CUDA refuses a copy that crosses the edge of a piece.
  int64_t bytes_to_edge(const void* start, int64_t bytes) const;

 private:
  std::set<uintptr_t> edges_;  // where each piece ends
};

}  // namespace snug
