// Finds out whether a plan fits a card before anything depends on it. Free memory is only a hint: the driver may refuse
// some of it, and kernels take more as they are loaded.
#pragma once

#include "runtime/device.hpp"

namespace snug {

// Allocates the card's arena, and gives it back. If that leaves little free, it also runs each kind of op once, on
// zeros, so that its kernels load. Returns what was free beside the arena in the end. A lack of memory is an error.
int64_t dry_run(const Plan& plan, Device& card);

}  // namespace snug
