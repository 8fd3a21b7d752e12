#include "plan/graph_segments.hpp"

#include <functional>
#include <set>
#include <utility>

#include "plan/launches.hpp"

namespace snug {
namespace {

bool can_be_captured(const Plan& plan, const Instruction& instruction, Cut cut) {
  for (const auto& operand : operands(instruction.op)) {
    if (plan.buffers[operand.span().buffer].space != Space::device) return false;
  }
  if (cut == Cut::whole) return instruction.stream == Stream::compute || instruction.stream == Stream::network;
  // NCCL wants all ranks to capture alike, and where a plan waits depends on the rank's addresses.
  return instruction.stream == Stream::compute && !is_collective(instruction.op);
}

// Fills in the segment's waits and signals. `waiters` lists, for each instruction, the instructions that wait for it.
void find_edges(const Plan& plan, const std::vector<std::vector<int>>& waiters, GraphSegment& segment) {
  std::set<int> inside, waits;
  for (const GraphSegment::Run& run : segment.runs) inside.insert(run.instruction);
  const auto is_outside = [&](int instruction) { return !inside.contains(instruction); };
  for (const int instruction : inside) {
    const std::vector<int>& awaited = plan.instructions[instruction].waits;
    std::copy_if(awaited.begin(), awaited.end(), std::inserter(waits, waits.end()), is_outside);
    if (std::any_of(waiters[instruction].begin(), waiters[instruction].end(), is_outside))
      segment.signals.push_back(instruction);
  }
  segment.waits.assign(waits.begin(), waits.end());
}

}  // namespace

bool can_stay_whole(const Plan& plan, const GraphSegmentLimits& limits) {
  int64_t total = 0;
  for_each_instruction(plan, plan.loops_of(Mode::training),
                       [&](const Instruction& one, int64_t runs) { total += runs * launches_of(one.op); });
  return total <= limits.most_launches &&
         std::none_of(plan.buffers.begin(), plan.buffers.end(), std::mem_fn(&Buffer::is_offloaded));
}

std::vector<GraphSegment> cut_into_graph_segments(const Plan& plan, Cut cut, const GraphSegmentLimits& limits) {
  std::vector<GraphSegment> segments;
  int64_t position = -1;
  int64_t room = limits.most_launches;
  bool is_open = false;
  const auto close = [&] {
    if (std::exchange(is_open, false) && segments.back().runs.size() < limits.shortest) {
      for (const GraphSegment::Run& run : segments.back().runs)
        room += launches_of(plan.instructions[run.instruction].op);
      segments.pop_back();
    }
  };
  for_each_run(plan.loops_of(Mode::training), [&](int index, const Iteration& iteration) {
    ++position;
    const Instruction& instruction = plan.instructions[index];
    const int64_t launches = launches_of(instruction.op);
    if (launches > room || !can_be_captured(plan, instruction, cut)) return close();
    if (cut == Cut::at_waits && !instruction.waits.empty()) close();
    if (!std::exchange(is_open, true)) segments.push_back({.first = position});
    segments.back().runs.push_back({index, iteration});
    room -= launches;
    if (cut == Cut::at_waits && instruction.awaited) close();
  });
  close();

  std::vector<std::vector<int>> waiters(plan.instructions.size());
  for (int instruction = 0; instruction < std::ssize(plan.instructions); ++instruction) {
    for (const int other : plan.instructions[instruction].waits) waiters[other].push_back(instruction);
  }
  for (GraphSegment& segment : segments) find_edges(plan, waiters, segment);
  return segments;
}

}  // namespace snug
