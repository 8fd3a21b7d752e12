#pragma once

#include "plan/plan.hpp"

namespace snug {

// A buffer lives from its first use to its last, and over the whole of any loop that it enters or leaves.
class Lifetimes {
 public:
  // A range of instructions, both ends included.
  struct Extent {
    int first = std::numeric_limits<int>::max(), last = 0;
  };

  void note(int32_t buffer, int instruction) {
    if (buffer >= std::ssize(uses_)) uses_.resize(2 * buffer + 1);
    Extent& uses = uses_[buffer];
    uses = {std::min(uses.first, instruction), std::max(uses.last, instruction)};
  }
  void note(const Op& op, int instruction);
  // Once every use has been noted.
  void write_into(Plan& plan);

 private:
  std::vector<Extent> uses_;  // of each buffer
};

void find_lifetimes(Plan& plan);

// Read from the loops, so that it also works for a plan that keeps no instructions.
inline int count_instructions(const Plan& plan) { return plan.loops.back().end(); }

// The footprints of the buffers that are alive in `space`, summed at each instruction.
std::vector<int64_t> live_bytes(const Plan& plan, Space space);
int64_t peak_live_bytes(const Plan& plan, Space space);

}  // namespace snug
