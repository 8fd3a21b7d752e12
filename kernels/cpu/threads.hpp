// Splits a loop over OpenMP threads. The split depends on the sizes and the thread count alone, never on timing,
// which is what makes every reduction repeat bit for bit.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/units.hpp"

namespace snug::cpu {

inline constexpr int64_t kLineFloats = 16;     // a cache line
inline constexpr int64_t kGrainFloats = 8192;  // less work than this is not worth waking a thread for

// One thread's part of a loop.
struct Share {
  int index;
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// [0, count) in at most `threads` even shares, each starting on a multiple of `grain`.
struct Split {
  int threads;
  int64_t count;
  int64_t grain = 1;

  int shares() const { return static_cast<int>(std::min<int64_t>(threads, ceil_div(count, grain))); }
  Share share(int index) const { return {index, start(index), start(index + 1)}; }
  int64_t start(int index) const { return std::min(count, ceil_div(count, grain) * index / shares() * grain); }
};

inline Split split_elements(int threads, int64_t count) { return {threads, count, kGrainFloats}; }
inline Split split_rows(int threads, int64_t rows, int64_t width) {
  return {threads, rows, ceil_div(kGrainFloats, width)};
}

void run_shares(const Split& split, void (*call)(const void* body, Share share), const void* body);

// Calls body(share) for every share, in parallel. On x86, denormals are flushed to zero during the calls.
template <class Body>
void for_each_share(const Split& split, const Body& body) {
  run_shares(
      split, [](const void* erased, Share share) { (*static_cast<const Body*>(erased))(share); }, &body);
}

}  // namespace snug::cpu
