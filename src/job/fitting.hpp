// Fits a job into the memory that it was given, or that there is.
#pragma once

#include "job/fit.hpp"
#include "job/job.hpp"
#include "runtime/device.hpp"

namespace snug {

// Budgets that were given and cannot be met are an error, which names the least that would fit.
// Every rank calls it at the same point. A device without `free_bytes` is not on this machine, and needs a given
// budget. `earlier`, a checkpoint's policy, is kept if it still fits.
Fit fit_job(const Job& job, const DeviceInfo& device, const Policy* earlier = nullptr);

// The same, for a run that is about to start: a shortfall is an error too, and the kernels are chosen. It tells the
// user what was chosen. On a card the plan gets a dry run, and a smaller plan replaces it if memory runs out.
Fit fit_run(const Job& job, Device& device, const Policy* earlier = nullptr, const KernelChoices& earlier_kernels = {});

}  // namespace snug
