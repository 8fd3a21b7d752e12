#pragma once

#include <string>

#include "job/job.hpp"
#include "runtime/device.hpp"

namespace snug {

// Refuses train.matmul_dtype = "fp8" on a card that has no FP8, and for a model in which it would change nothing.
void require_usable_fp8(const Job& job, const DeviceInfo& device);

// How much of the job is in FP8, in a line.
std::string describe_fp8(const Job& job);

}  // namespace snug
