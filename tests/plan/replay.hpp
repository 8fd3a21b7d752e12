// A plan unrolled, with what is sure to come before what. It shares no code with the planner.
#pragma once

#include "plan/plan.hpp"

namespace snug::test {

// One run of a step.
struct Event {
  int64_t index;       // in the order in which the caller hands them out
  int optimizer_step;  // counts the replays, evaluations among them
  Mode mode;
  int64_t outer, inner;
  const Instruction* instruction;
  int instruction_index;
  std::array<int64_t, kStreams> finished;  // of each stream, the last event that has finished when this starts, or -1

  size_t stream() const { return static_cast<size_t>(instruction->stream); }
  bool is_after(const Event& other) const { return finished[other.stream()] >= other.index; }
};

enum class Ordering {
  promised,  // by streams, waits and the caller's stream
  executed,  // and by the caller, which stops wherever a stream waits for a thread of the host
};

// That many of its first pass. If it has both, two evaluations and one more optimizer step follow.
std::vector<Mode> list_replays(const Plan& plan, int optimizer_steps);

std::vector<Event> unroll(const Plan& plan, int optimizer_steps, Ordering ordering = Ordering::promised);

}  // namespace snug::test
