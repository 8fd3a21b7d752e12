// What to tell a user whose run does not fit.
#pragma once

#include <string>

#include "config/config.hpp"
#include "plan/search/search.hpp"
#include "runtime/device.hpp"

namespace snug {

// Bytes are those of one rank.
struct FailedSearch {
  const Config& config;
  const DeviceInfo& device;
  PolicyFinder& finder;
  Fixed fixed;
  Limits given;        // by the config
  int64_t host_spare;  // on this machine
  int64_t ranks_per_node;
};

// Names the limit that is too low, the least value that would fit, what takes the memory, and how to need less.
std::string why_nothing_fits(const FailedSearch& search, const Limits& limits);

}  // namespace snug
