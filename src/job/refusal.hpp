// What to tell a user whose run does not fit.
#pragma once

#include <string>

#include "job/job.hpp"
#include "plan/search/search.hpp"
#include "runtime/device.hpp"

namespace snug {

// Bytes are those of one rank.
struct FailedSearch {
  const Job& job;
  const DeviceInfo& device;
  PolicyFinder& finder;
  Fixed fixed;
  Limits given;        // by the config
  int64_t host_spare;  // on this machine
  int64_t ranks_per_node;
};

// Names the limit that is too low, the least value that would fit, what takes the memory, and how to need less:
// with a compact state, with NF4 or with a disk, as far as they apply.
std::string why_nothing_fits(const FailedSearch& search, Limits limits);

}  // namespace snug
