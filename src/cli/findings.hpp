// The sections of the doctor's report.
#pragma once

#include <string>
#include <vector>

#include "base/json.hpp"
#include "data/dataset.hpp"
#include "diagnosis/leak_check.hpp"
#include "runtime/cuda_device.hpp"
#include "tune/tuning.hpp"

namespace snug {

// One section, for people and for scripts.
struct Findings {
  std::string key;
  std::vector<std::string> lines;
  Json fields;
};

// The CPU, this card, and the names of the others.
Findings device_findings(const CudaSearch& card);
Findings library_findings();
Findings limit_findings();

// A line for each op that has variants and for each kernel that did not pass, and one line for all other kernels.
Findings kernel_findings(const std::vector<TunedCase>& tuned_cases);

// The bandwidth of the bus and of the card's memory.
Findings rate_findings(Device& card);

// Measures the rates that a device reaches in the job's steps, saves them for `snug plan`, and adds them to the
// section.
void add_step_rates(Findings& found, const Job& job, Device& device);

std::string describe_leak(const Leak& leak);
Findings leak_findings(const LeakReport& report, const DeviceInfo& device);

// Also warns, if held-out text is in the training data.
Findings overlap_findings(const Job& job, const Dataset& data);

}  // namespace snug
