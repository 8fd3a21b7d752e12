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
// In a batch of preference pairs: 2p where the target is of the chosen reply of the step's pair p, 2p + 1 for its
// rejected reply, and else kNoTarget.
inline constexpr const char* kReplies = "replies";
// The bits of floats. Over a pair's targets they add up to the reference model's log(p(chosen) / p(rejected)).
inline constexpr const char* kReferences = "references";

// A target that carries no loss.
inline constexpr int32_t kNoTarget = -1;

// Sequences of one length, as named arrays with a value for each token.
using Batch = std::map<std::string, std::vector<int32_t>>;

// Consecutive sequences of a batch, or elements of a buffer.
struct Range {
  int64_t first, count;
};

}  // namespace snug
