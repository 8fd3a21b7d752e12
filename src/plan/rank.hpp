#pragma once

#include "base/batch.hpp"

namespace snug {

// Which of a job's processes a plan is for. All get the same instructions; only the ranges that they own differ.
struct Rank {
  int index = 0;
  int count = 1;
  bool has_collectives = count > 1;

  // Where the share of rank `of` begins, when `items` are divided evenly.
  int64_t share_start(int64_t items, int of) const { return items * of / count; }
  Range share(int64_t items) const {
    return {share_start(items, index), share_start(items, index + 1) - share_start(items, index)};
  }
};

}  // namespace snug
