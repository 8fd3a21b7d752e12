#include "plan/passes/lifetimes.hpp"

#include <numeric>

namespace snug {
namespace {

using Extent = Lifetimes::Extent;

// Extends a lifetime over the loops that it enters or leaves. `loop_of` maps each instruction to the extent of the loop
// around it, or to itself if that loop runs only once.
Extent over_loops(const Extent& life, const std::vector<Extent>& loop_of) {
  const Extent first = loop_of[life.first];
  const Extent last = loop_of[life.last];
  const bool is_within_one_iteration = first.first == last.first;
  return is_within_one_iteration ? life : Extent{first.first, last.last};
}

}  // namespace

void Lifetimes::note(const Op& op, int instruction) {
  for (const auto& operand : operands(op)) note(operand.span().buffer, instruction);
}

void Lifetimes::write_into(Plan& plan) {
  const int instructions = count_instructions(plan);
  std::vector<Extent> inner_of(instructions), outer_of(instructions);
  for (const OuterLoop& outer : plan.loops) {
    for (const InnerLoop& inner : outer.inner_loops) {
      for (int instruction = inner.begin; instruction < inner.end; ++instruction) {
        inner_of[instruction] = inner.count > 1 ? Extent{inner.begin, inner.end - 1} : Extent{instruction, instruction};
        outer_of[instruction] =
            outer.count > 1 ? Extent{outer.begin(), outer.end() - 1} : Extent{instruction, instruction};
      }
    }
  }
  uses_.resize(plan.buffers.size());
  for (size_t id = 0; id < uses_.size(); ++id) {
    Buffer& buffer = plan.buffers[id];
    const Extent used{std::min(uses_[id].first, instructions - 1), uses_[id].last};
    const Extent life =
        buffer.persistent ? Extent{0, instructions - 1} : over_loops(over_loops(used, inner_of), outer_of);
    buffer.first_use = life.first;
    buffer.last_use = life.last;
  }
}

void find_lifetimes(Plan& plan) {
  Lifetimes lifetimes;
  for (int instruction = 0; instruction < std::ssize(plan.instructions); ++instruction) {
    lifetimes.note(plan.instructions[instruction].op, instruction);
    for (const int32_t buffer : plan.instructions[instruction].holds) lifetimes.note(buffer, instruction);
  }
  lifetimes.write_into(plan);
}

std::vector<int64_t> live_bytes(const Plan& plan, Space space) {
  std::vector<int64_t> change(count_instructions(plan) + 1);
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.space != space) continue;
    change[buffer.first_use] += buffer.footprint();
    change[buffer.last_use + 1] -= buffer.footprint();
  }
  change.pop_back();
  std::partial_sum(change.begin(), change.end(), change.begin());
  return change;
}

int64_t peak_live_bytes(const Plan& plan, Space space) {
  const std::vector<int64_t> live = live_bytes(plan, space);
  return *std::max_element(live.begin(), live.end());
}

}  // namespace snug
