// Limits on the rows of every format.
#pragma once

#include <cstdint>

namespace snug {

inline constexpr int64_t kLongestRecord = int64_t{256} << 20;  // bytes
// Printing, copying and comparing a record recurse.
inline constexpr int kDeepestRecord = 64;
inline constexpr int kMostTableColumns = 16'384;  // as in Excel

}  // namespace snug
