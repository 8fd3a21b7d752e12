#include "runtime/captured_step.hpp"

#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

// What the graphs must leave of the card's memory, for the kernels and libraries that are loaded later.
constexpr int64_t kFreeAfterCapture = 64 * kMiB;

// A wait within a segment becomes an edge of its graph. All other waits happen before the graph is launched.
void launch_segment(const Plan& plan, Device& device, const GraphSegment& segment, std::span<std::byte* const> buffers,
                    int first_event) {
  std::map<int, int> event_of;  // the instructions that have signalled so far
  for (const auto& [index, iteration] : segment.runs) {
    const Instruction& instruction = plan.instructions[index];
    for (const int other : instruction.waits) {
      if (event_of.contains(other)) device.wait(instruction.stream, event_of[other]);
    }
    device.run(instruction.stream, instruction.op, Addresses(buffers, iteration));
    if (!instruction.awaited) continue;
    const int unused = first_event + static_cast<int>(event_of.size());
    device.signal(instruction.stream, event_of.try_emplace(index, unused).first->second);
  }
}

}  // namespace

CapturedStep::CapturedStep(const Plan& plan, Device& device, const World& world, std::span<std::byte* const> buffers,
                           int first_event)
    : cut_(world.least(can_stay_whole(plan) ? 1 : 0) == 1 ? Cut::whole : Cut::at_waits) {
  device.reserve_events(2 * first_event);  // the executor has one for each awaited instruction
  bool has_worked = true;
  try {
    const int64_t free_before = device.free_bytes_now().value_or(0);
    for (const GraphSegment& segment : cut_into_graph_segments(plan, cut_)) {
      graphs_.push_back(
          {segment, device.capture([&] { launch_segment(plan, device, segment, buffers, first_event); })});
    }
    device.synchronize();
    if (const int64_t free = device.free_bytes_now().value_or(0); free < std::min(free_before, kFreeAfterCapture)) {
      run_failed("The graphs would leave only {} of the card's memory.", format_bytes(free));
    }
  } catch (const Error& error) {
    device.synchronize();  // which throws if it is the card that has failed
    log::warn(
        "going on without CUDA graphs, which changes only the speed. {} Set train.cuda_graphs = false not to try.",
        error.what());
    has_worked = false;
  }
  // A later plan on this device may wait for these, which is an error while their last signal is a captured one.
  for (int event = first_event; event < 2 * first_event; ++event) device.signal(Stream::compute, event);
  if (world.least(has_worked ? 1 : 0) == 0) graphs_.clear();
}

}  // namespace snug
