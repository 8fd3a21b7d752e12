#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace snug {

// The names of a batch's arrays.
inline constexpr const char* kTokens = "tokens";
inline constexpr const char* kTargets = "targets";
// For each token, where in its sequence its document begins. Attention looks no further back.
inline constexpr const char* kFirstVisible = "first_visible";

// A target that carries no loss.
inline constexpr int32_t kNoTarget = -1;

// Sequences of one length, as named arrays with a value for each token.
using Batch = std::map<std::string, std::vector<int32_t>>;

// Consecutive sequences of a batch, or elements of a buffer.
struct Range {
  int64_t first, count;
};

}  // namespace snug
