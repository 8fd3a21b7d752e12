// Proves that a position's output depends on no token that it must not see: it changes tokens, and compares bits.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/job.hpp"
#include "runtime/device.hpp"

namespace snug {

struct Leak {
  std::string change;          // what was done to the tokens
  int64_t sequence, position;  // of the first output that changed and must not have
};

struct LeakReport {
  std::vector<int64_t> cuts;  // from each of these positions on, the tokens were changed
  int64_t documents = 0;      // that were changed, one at a time
  int64_t kept = 0;           // outputs that kept their bits
  int64_t changed = 0;        // outputs that had to change, and did
  std::optional<Leak> leak;   // the check ends at the first leak
};

// Runs the job's model forward on synthetic weights and tokens, and changes the job's batch size and purpose to suit.
// It fails the run if the check could not have seen a leak. Every rank calls it at the same point, and gets the same
// report.
LeakReport check_for_leaks(Job& job, Device& device);

}  // namespace snug
