#pragma once

#include "plan/plan.hpp"
#include "plan/request.hpp"

namespace snug {

// For tests: sharing one arena would hide an overrun, or a read of stale bytes. This puts a gap after each device
// buffer. When a buffer dies its gap is checked and it is filled with NaN, so that every dead byte is NaN. It needs the
// lifetimes, and changes them.
void add_poison(Plan& plan, const Request& request);

}  // namespace snug
