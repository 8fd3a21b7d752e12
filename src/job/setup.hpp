// The device that a job asks for.
#pragma once

#include "job/job.hpp"
#include "plan/cards.hpp"
#include "runtime/device.hpp"

namespace snug {

// Ready for collectives, if the job has them. Every rank calls it at the same point.
std::unique_ptr<Device> open_device(const Job& job);

// The device to plan for. If the config asks for "cuda" and there is no card, an sm_80 card is assumed.
DeviceInfo device_to_plan_for(const Job& job);
// A card of the table, whatever this machine has.
DeviceInfo device_to_plan_for(const Job& job, const Card& card);

}  // namespace snug
