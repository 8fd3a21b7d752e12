#pragma once

#include "plan/plan.hpp"

namespace snug {

// Makes each step wait for the steps on other streams that last wrote the bytes it touches, or read those it writes.
// It goes by arena addresses, so a buffer also waits for the earlier owners of its bytes, in this step or the last.
void derive_waits(Plan& plan);

}  // namespace snug
