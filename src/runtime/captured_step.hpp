#pragma once

#include "plan/graph_segments.hpp"
#include "runtime/device.hpp"

namespace snug {

// The graph segments of a plan's training step, each captured as a CUDA graph. If any rank's capture fails, that rank
// warns, and all ranks run without graphs.
class CapturedStep {
 public:
  struct Graph {
    GraphSegment segment;
    std::function<void()> launch;
  };

  // Every rank makes one at the same point, with no work in flight. It takes the device's events from `first_event` on.
  CapturedStep(const Plan& plan, Device& device, const World& world, std::span<std::byte* const> buffers,
               int first_event);

  std::span<const Graph> graphs() const { return graphs_; }
  bool is_whole() const { return cut_ == Cut::whole && !graphs_.empty(); }

 private:
  Cut cut_;
  std::vector<Graph> graphs_;
};

}  // namespace snug
