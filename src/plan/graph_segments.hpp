// The parts of a training step that the device can take as one launch each.
#pragma once

#include "plan/plan.hpp"

namespace snug {

// Runs that follow each other in the replay, and touch only the device's memory. It is launched on the compute stream,
// and has finished on all its streams before that goes on.
struct GraphSegment {
  struct Run {
    int instruction;
    Iteration iteration;
  };

  int64_t first;  // how many runs of the step come before it
  std::vector<Run> runs;
  std::vector<int> waits;    // the steps outside it that it waits for, before it begins
  std::vector<int> signals;  // its steps that one outside it waits for, until it ends
};

struct GraphSegmentLimits {
  size_t shortest = 4;        // a launch of fewer runs saves nothing
  int64_t most_runs = 32768;  // in all stretches; the driver takes memory for each, outside the plan
};

enum class Cut : uint8_t {
  whole,     // across the compute and the network stream
  at_waits,  // on the compute stream alone, with no collective. Every wait stays where the plan has it.
};

// Whether Cut::whole holds up no copy: nothing but the batch and the totals crosses the bus. And the limit allows it.
bool can_stay_whole(const Plan& plan, const GraphSegmentLimits& limits = {});

// In the order of replay.
std::vector<GraphSegment> cut_into_graph_segments(const Plan& plan, Cut cut, const GraphSegmentLimits& limits = {});

}  // namespace snug
