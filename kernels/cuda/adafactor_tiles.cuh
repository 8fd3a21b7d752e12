// How a block of Adafactor's kernels walks its tile (AdafactorTiles). A warp takes a group of neighbouring rows at a
// time, and a lane keeps the same columns throughout, so that what belongs to a column stays in its registers.
#pragma once

#include "kernels/cuda/partials.hpp"
#include "kernels/cuda/reduce.cuh"
#include "ops/optimizer.hpp"

namespace snug::cuda {

inline constexpr int kStripColumns = AdafactorTiles::kStripColumns;
inline constexpr int kGroupRows = AdafactorTiles::kGroupRows;
inline constexpr int kTileWarps = AdafactorTiles::kWarps;
inline constexpr int kTileThreads = kTileWarps * kLanes;

// A lane's part of one row of the strip, as spans of N. Neighbouring lanes have neighbouring spans.
template <int N>
inline constexpr int kLaneSpans = kStripColumns / (kLanes * N);

template <int N>
__device__ int column_in_strip(int span) {
  return (span * kLanes + threadIdx.x) * N;
}

__device__ inline int64_t strip_start() { return int64_t{blockIdx.x} * kStripColumns; }

__device__ inline int64_t tile_index() { return int64_t{blockIdx.y} * gridDim.x + blockIdx.x; }

// Calls body(group) for each of this warp's groups. `group` is its first row, counted from the range's first.
template <class Body>
__device__ void for_each_group(const AdafactorTiles& tiles, Body body) {
  const int64_t end = min(tiles.rows, (blockIdx.y + 1) * tiles.slab_rows);
#pragma unroll 1
  for (int64_t group = blockIdx.y * tiles.slab_rows + threadIdx.y * kGroupRows; group < end;
       group += kTileWarps * kGroupRows) {
    body(group);
  }
}

// Calls use(row, span, at, fetch(at)) over this lane's spans of a group that lie in the range; `at` counts from the
// range's start. It fetches kInFlight rows before it uses the first.
template <int N, int kInFlight, class Fetch, class Use>
__device__ void for_each_span_of_group(const AdafactorShape& shape, const AdafactorTiles& tiles, int64_t group,
                                       Fetch fetch, Use use) {
  const int64_t corner = (tiles.first_row + group) * shape.columns + strip_start() - shape.first;
  const int width = min(shape.columns - strip_start(), int64_t{kStripColumns});
  const auto for_each_present = [&](int first_row, auto body) {
#pragma unroll
    for (int row = first_row; row < first_row + kInFlight; ++row) {
#pragma unroll
      for (int span = 0; span < kLaneSpans<N>; ++span) {
        const Span<N> at{corner + row * shape.columns + column_in_strip<N>(span)};
        // Unsigned, so that what lies before the range fails too.
        const bool in_range = static_cast<uint64_t>(at.first) < static_cast<uint64_t>(shape.count);
        if (in_range && column_in_strip<N>(span) < width) body(row, span, at);
      }
    }
  };
#pragma unroll
  for (int first_row = 0; first_row < kGroupRows; first_row += kInFlight) {
    decltype(fetch(Span<N>{})) fetched[kInFlight][kLaneSpans<N>] = {};
    for_each_present(first_row, [&](int row, int span, Span<N> at) { fetched[row - first_row][span] = fetch(at); });
    for_each_present(first_row,
                     [&](int row, int span, Span<N> at) { use(row, span, at, fetched[row - first_row][span]); });
  }
}

// The sum over a block of kTileWarps warps, for its first thread. The warps need not have made the same calls before.
__device__ inline float sum_tile(float value) {
  float total = 0;
  sum_across_teams<kTileThreads>(Floats<1>{sum_team(value)}, 1, [&](Span<1>, Floats<1> sum) { total = sum[0]; });
  return total;
}

}  // namespace snug::cuda
