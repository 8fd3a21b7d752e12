// Finds out whether a plan fits a card before anything depends on it. Free memory is only a hint: the driver may refuse
// some of it, and kernels take more as they are loaded.
#pragma once

#include "runtime/device.hpp"

namespace snug {

// Allocates the card's arena, and frees it again. If the arena leaves little free, it also runs each kind of op once,
// on zeros, so that the kernels load. Returns the bytes then free beside the arena. Throws if memory runs out.
int64_t dry_run(const Plan& plan, Device& card);

}  // namespace snug
