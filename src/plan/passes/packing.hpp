#pragma once

#include "plan/plan.hpp"

namespace snug {

// Gives each buffer an offset so that no two that are alive together overlap, and sets the arenas' sizes.
void pack_buffers(Plan& plan);

}  // namespace snug
