// Limits of the kernels, to which the options are held too.
#pragma once

#include <cstdint>

namespace snug {

inline constexpr int64_t kMostExperts = 512;
inline constexpr int64_t kMostExpertsPerToken = 16;

}  // namespace snug
