// A plan in words.
#pragma once

#include <string>
#include <vector>

#include "job/fit.hpp"
#include "job/job.hpp"
#include "plan/summary.hpp"
#include "plan/timeline.hpp"
#include "runtime/device.hpp"

namespace snug {

// A few lines: the model, the device, what was chosen, and why.
std::vector<std::string> explain_fit(const Job& job, const DeviceInfo& device, const Fit& fit);

// "1,000 steps write 128 TiB", of one rank to memory.disk.
std::string describe_wear(const Plan& plan, int64_t steps);

// "none", "all", or how many stages; and likewise for offload.
std::string describe_recompute(const Policy& policy);
std::string describe_offload(const Policy& policy);
int64_t stages_with_offloaded_activations(const Policy& policy);

// Where an estimate's rates are from, or else why there is no estimate.
std::string describe_rates(const DeviceInfo& device, const std::optional<MachineRates>& rates);
std::string describe_limit(const Timeline& timeline);

// The few largest buffers that are alive at the peak.
std::vector<const Buffer*> largest_buffers(const Plan& plan, const Peak& peak);
// Those buffers as lines of text, each of which starts with a line break.
std::string list_largest_buffers(const Plan& plan, const Peak& peak);

// What the device or the host holds at its peak, by kind, followed by the largest buffers.
std::string explain_peak(const Plan& plan, Tier tier);

}  // namespace snug
