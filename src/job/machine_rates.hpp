// The rates at which a job's plans are timed: from the table of cards, or else as `snug doctor` measured them here.
#pragma once

#include "job/job.hpp"
#include "runtime/device.hpp"

namespace snug {

struct MachineRates {
  PerTier<Rates> rates;  // for one rank
  bool is_measured;      // or else assumed
};

// Nothing for a card that is not in the table, or the CPU, until it has been measured. Every rank calls it at the same
// point, and gets the first rank's answer.
std::optional<MachineRates> find_rates(const Job& job, const DeviceInfo& device);

// Keeps them in snug's cache, for that card or for the CPU with that many threads. A failure is only a warning.
void save_measured_rates(const DeviceInfo& device, const PerTier<Rates>& rates);

}  // namespace snug
