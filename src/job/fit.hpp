#pragma once

#include <string>
#include <vector>

#include "job/machine_rates.hpp"
#include "plan/search/search.hpp"
#include "tune/candidates.hpp"

namespace snug {

// How a job runs on its machine.
struct Fit {
  Choice choice;
  int64_t device_budget, host_budget;  // of one rank, as given or as found
  // What this machine lacks to run it; empty if nothing. That stops a run, but a plan may be for another machine.
  std::vector<std::string> shortfalls;
  bool is_earlier = false;            // whether this is the policy of the checkpoint that the run resumes from
  std::optional<MachineRates> rates;  // without them, the step's time cannot be estimated
  KernelChoices kernels;              // only fit_run() sets them
};

}  // namespace snug
