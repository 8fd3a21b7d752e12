#pragma once

#include "plan/plan.hpp"

namespace snug {

// Makes each instruction wait for those on other streams that last wrote the bytes it touches, or read the bytes it
// writes. It compares arena addresses, so it also waits for earlier buffers at those bytes, in this step or the last.
void derive_waits(Plan& plan);

}  // namespace snug
