// Fits a job into the memory that it was given, or that there is.
#pragma once

#include "job/fit.hpp"
#include "job/job.hpp"
#include "runtime/device.hpp"

namespace snug {

// Budgets that were given and cannot be met are an error, which names the least that would do.
// Every rank calls it at the same point. A device without `free_bytes` is not at hand, and needs a given budget.
// `earlier` is taken if it still fits.
Fit fit_job(const Job& job, const DeviceInfo& device, const Policy* earlier = nullptr);

// The same, for a run that is about to start: a shortfall is an error too, and the kernels are chosen. It tells the
// user what was chosen. A card rehearses the plan, and gets a smaller one if it runs out of memory.
Fit fit_run(const Job& job, Device& device, const Policy* earlier = nullptr, const KernelChoices& earlier_kernels = {});

}  // namespace snug
