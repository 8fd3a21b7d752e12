// The rates that a device reaches in real steps.
#pragma once

#include "job/job.hpp"
#include "runtime/device.hpp"

namespace snug {

// Times a few steps of the job op by op, and finds the rates at which the estimate of each kind of op is what it took.
// On the CPU the job must offload and have two sizes of micro-batch, so that copies are timed too, and matmuls with few
// and with many FLOPs a byte. Nothing if the device gives no times.
std::optional<PerTier<Rates>> measure_rates(const Job& job, Device& device);

}  // namespace snug
