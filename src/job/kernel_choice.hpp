// The kernels that a job's plan runs on a card. The first rank tries them, and decides for all.
#pragma once

#include "job/job.hpp"
#include "tune/tuning.hpp"

namespace snug {

// The target, with only the variants that [kernels] allows. Asking for a kind that an op does not have is bad input.
// It refers to the config.
Target with_allowed_kernels(Target target, const Config& config);

// On the first rank alone. The plan's arenas must not be allocated yet: the trials take their place.
std::vector<TunedCase> try_kernels(const Job& job, const DeviceInfo& card, const Plan& plan, CacheUse wanted);

// Puts the choices into the plan. There are none on the CPU. What is in `earlier` is taken again where the config
// allows it and no trial fails it. Every rank calls it at the same point.
KernelChoices choose_kernels(const Job& job, const DeviceInfo& device, Plan& plan, const KernelChoices& earlier);

}  // namespace snug
