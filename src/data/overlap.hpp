// Finds held-out text that also occurs in the training data.
#pragma once

#include <optional>
#include <vector>

#include "data/batches.hpp"

namespace snug {

// A passage is an n-gram of this many tokens that ends in a target. A reply that ends earlier in its row also counts as
// a passage, from the start of the row.
inline constexpr int64_t kPassageTokens = 50;

struct Overlap {
  struct Example {
    std::vector<int32_t> ids;
    int64_t held_out_token, training_token;  // where it begins, counted through the sequences
  };
  int64_t passages = 0;  // of the held-out data, that were looked for
  int64_t found = 0;
  std::optional<Example> first;
};

// Neither data set may be shuffled; `length` is their sequence length. Reads the training data once. With more than
// `most_passages` held-out tokens it samples uniformly, which bounds its memory.
Overlap find_overlap(const Batches& held_out, const Batches& training, int64_t length, int64_t most_passages = 1 << 21);

}  // namespace snug
