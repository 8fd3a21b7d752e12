#pragma once

#include <map>
#include <vector>

#include "diagnosis/profile.hpp"
#include "job/job.hpp"
#include "job/machine_rates.hpp"
#include "plan/policy.hpp"
#include "runtime/device.hpp"

namespace snug {

inline constexpr int64_t kBenchWarmupSteps = 2;

struct BenchResult {
  DeviceInfo device;
  Policy policy;
  std::map<std::string, std::string> kernels;  // on a card: the variant of each op that has some
  int64_t device_bytes, host_bytes;
  std::optional<int64_t> driver_bytes;  // how far the card's free memory fell, by the driver's own count
  int64_t parameters;
  double flops_per_step;  // of the model's matmuls, with nothing counted twice
  std::vector<double> step_seconds;
  std::vector<double> wait_seconds;  // of each rank, on collectives, in a mean step; empty if the device cannot tell
  int64_t wire_bytes = 0;            // that a rank sends in a step
  std::optional<MachineRates> rates;
  std::optional<double> estimated_seconds;  // of a step, at those rates
  std::optional<Profile> profile;
};

// Times whole optimizer steps on random weights and tokens. For a profile, as many steps again are timed op by op.
BenchResult bench(const Job& job, int64_t steps, bool profiles = false);

// The seconds that each instruction of the plan takes in a step, as the mean of that many. The device must give
// times.
std::vector<double> time_instructions(const Job& job, const Plan& plan, Device& device, int64_t steps);

}  // namespace snug
