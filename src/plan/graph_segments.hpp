// Cuts a training step into segments that can each be captured as one CUDA graph.
#pragma once

#include "plan/plan.hpp"

namespace snug {

// Consecutive runs of instructions that touch only device memory. A segment is launched on the compute stream, which
// continues only when the segment has finished on all its streams.
struct GraphSegment {
  struct Run {
    int instruction;
    Iteration iteration;
  };

  int64_t first;  // how many runs of the step come before it
  std::vector<Run> runs;
  std::vector<int> waits;    // instructions outside the segment that must finish before it begins
  std::vector<int> signals;  // its instructions that others wait for; signalled when the segment ends
};

struct GraphSegmentLimits {
  size_t shortest = 4;            // a launch of fewer runs saves nothing
  int64_t most_launches = 32768;  // over all segments; the driver takes memory for each, outside the plan
};

enum class Cut : uint8_t {
  whole,     // across the compute and the network stream
  at_waits,  // on the compute stream alone, with no collective. Every wait stays where the plan has it.
};

// Whether Cut::whole would delay no copy (only the batch and the totals cross the bus) and stay within most_launches.
bool can_stay_whole(const Plan& plan, const GraphSegmentLimits& limits = {});

// In the order of replay.
std::vector<GraphSegment> cut_into_graph_segments(const Plan& plan, Cut cut, const GraphSegmentLimits& limits = {});

}  // namespace snug
