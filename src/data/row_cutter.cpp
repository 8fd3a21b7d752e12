#include "data/row_cutter.hpp"

#include <algorithm>

#include "base/batch.hpp"

namespace snug {

bool RowCutter::is_cut(const MaskedIds& row) const {
  return row.ids.size() > capacity_ &&
         std::find(row.has_loss.begin() + std::ptrdiff_t(capacity_), row.has_loss.end(), true) != row.has_loss.end();
}

size_t RowCutter::measure(const MaskedIds& row) {
  lengths_.add(std::ssize(row.ids));
  targets_at_.resize(std::max(targets_at_.size(), row.ids.size()));
  for (size_t at = 1; at < row.ids.size(); ++at) {
    if (!row.has_loss[at]) continue;
    ++targets_at_[at];
    ++all_targets_;
  }
  // Nothing predicts a row's first token, and what follows its last target teaches nothing.
  size_t size = is_cut(row) && drops_long_rows_ ? 0 : std::min(row.ids.size(), capacity_);
  while (size > 1 && !row.has_loss[size - 1]) --size;
  return size < 2 ? 0 : size;
}

void RowCutter::keep(const MaskedIds& row, size_t size, std::vector<int32_t>& words) {
  RowCounts& counts = summary_.counts;
  summary_.largest_id =
      std::max<int64_t>(summary_.largest_id, *std::max_element(row.ids.data(), row.ids.data() + size));
  words.push_back(row.ids[0] | kOpensRow);
  for (size_t at = 1; at < size; ++at) {
    words.push_back(row.ids[at] | (row.has_loss[at] ? kHasLoss : 0));
    counts.targets += row.has_loss[at] ? 1 : 0;
  }
  ++counts.rows;
  counts.tokens += static_cast<int64_t>(size);
  counts.cut += is_cut(row) ? 1 : 0;
}

void RowCutter::skip(const MaskedIds& row) {
  lengths_.add(std::ssize(row.ids));
  drop();
}

// The shortest sequence length that loses at most `targets` targets. Length T keeps those at positions 1 to T of a row.
int64_t RowCutter::length_that_loses(int64_t targets) const {
  int64_t length = std::ssize(targets_at_) - 1;
  while (length > 1 && (targets -= targets_at_[length]) >= 0) --length;
  return length;
}

RowSummary RowCutter::finish(std::vector<int32_t> ends_of_replies, uint64_t fingerprint) {
  summary_.counts.lost_targets = all_targets_ - summary_.counts.targets;
  summary_.lengths = lengths_.spread();
  summary_.length_for_all = length_that_loses(0);
  summary_.length_for_most = length_that_loses(all_targets_ * kMostPercentCut / 100);
  ends_of_replies.resize(summary_.ends_of_replies.size(), kNoTarget);
  std::copy(ends_of_replies.begin(), ends_of_replies.end(), summary_.ends_of_replies.begin());
  summary_.fingerprint = fingerprint;
  return summary_;
}

}  // namespace snug
