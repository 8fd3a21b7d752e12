#pragma once

#include <cstdint>

namespace snug {

// Covers only the executable's code and data: another commit id, stripping or installing changes no kernel.
uint64_t fingerprint_of_build();

}  // namespace snug
