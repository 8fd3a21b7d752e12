// Where a step's time goes: each kind of op beside its bound, and what limits the run.
#pragma once

#include "plan/timeline.hpp"
#include "runtime/device.hpp"

namespace snug {

// The best rates that a device reaches, per second.
struct Ceilings {
  double flops;         // in a large square matmul
  double memory_bytes;  // read and written by a plain copy
  double bus_bytes;     // in the faster direction, from or to pinned memory
};

// It takes about a second, on an idle device. Nothing if the device gives no times.
std::optional<Ceilings> measure_ceilings(Device& device);

// All ops of one kind and resource, in one step of one rank.
struct ProfileRow {
  std::string name;
  Resource resource;
  int64_t calls = 0;
  double flops = 0, bytes = 0;
  double seconds = 0;
  double bound_seconds = 0;  // at the ceilings; 0 for the network and the host, which have none
};

struct Profile {
  std::optional<Ceilings> ceilings;  // without them nothing was measured, and every time is 0
  std::vector<ProfileRow> rows;      // the slowest first
  // The two directions of a card's bus work side by side, so there only the busier one counts.
  std::array<double, kResources> busy_seconds{};

  // The busiest of the device, the bus, the network and the host. For the device, the larger of compute and memory.
  Resource limit() const;
};

struct Measured {
  Ceilings ceilings;
  std::vector<double> seconds;  // for each instruction of the plan, summed over its runs in one optimizer step
};

// Without measurements, the planner's `rates` decide whether an op is bound by compute or by memory.
Profile profile_of(const Plan& plan, const Rates& rates, const std::optional<Measured>& measured);

}  // namespace snug
