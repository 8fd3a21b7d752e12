// The kernels that a job's plan runs on a card. The first rank tries them, and decides for all.
#pragma once

#include "job/job.hpp"
#include "tune/tuning.hpp"

namespace snug {

// The target, with only the variants that [kernels] allows. Asking for a kind that an op does not have is bad input.
// The config must outlive the result.
Target with_allowed_kernels(Target target, const Config& config);

// Only the first rank calls it. The plan's arenas must not be allocated yet: the trials need that memory.
std::vector<TunedCase> try_kernels(const Job& job, const DeviceInfo& card, const Plan& plan, CacheUse wanted);

// Chooses the kernel variants and puts them into the plan. The CPU has none. A checkpoint's choices, `earlier`, are
// kept where the config allows them and they fail no trial. Every rank calls it at the same point.
KernelChoices choose_kernels(const Job& job, const DeviceInfo& device, Plan& plan, const KernelChoices& earlier);

}  // namespace snug
