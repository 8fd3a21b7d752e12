// Fits rows to the length of a sequence, and counts what that keeps and loses.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "data/length_spread.hpp"
#include "data/masked_ids.hpp"

namespace snug {

// The largest percentage of the tokens with loss that data.long_rows = "auto" may truncate.
inline constexpr int64_t kMostPercentCut = 5;

struct RowCounts {
  int64_t rows = 0;          // that were kept
  int64_t tokens = 0;        // of those rows
  int64_t targets = 0;       // tokens with loss
  int64_t cut = 0;           // rows that were kept, but lost targets to truncation
  int64_t dropped = 0;       // rows with no target, before or after the cut, and long ones that were dropped whole
  int64_t lost_targets = 0;  // targets lost because their row was too long
};

struct RowSummary {
  RowCounts counts;
  LengthSpread lengths;                      // before any cut
  int64_t length_for_most = 0;               // the smallest seq_len that loses at most kMostPercentCut
  int64_t length_for_all = 0;                // the smallest seq_len that loses no target
  int64_t largest_id = 0;                    // of the rows that were kept
  std::array<int32_t, 8> ends_of_replies{};  // end-of-turn tokens, padded with kNoTarget
  uint64_t fingerprint = 0;
};

using RowSink = std::function<void(const MaskedIds&)>;

// Hands the rows over one by one, and returns the special tokens that end replies.
using RowProducer = std::function<std::vector<int32_t>(const RowSink&)>;

// Each token of a row is stored as a 32-bit word: its id and two flags.
inline constexpr int32_t kOpensRow = 1 << 29;
inline constexpr int32_t kHasLoss = 1 << 30;
inline constexpr int32_t kIdBits = kOpensRow - 1;

class RowCutter {
 public:
  // A row keeps at most `length` inputs and one more target. A longer one is truncated, or else dropped.
  RowCutter(int64_t length, bool drops_long_rows) : capacity_(length + 1), drops_long_rows_(drops_long_rows) {}

  // Call it once for each row. Returns how many of its ids can be kept: 0 if no target would be left.
  size_t measure(const MaskedIds& row);
  // After that, a row is either kept, which adds that many words to `words`, or dropped.
  void keep(const MaskedIds& row, size_t size, std::vector<int32_t>& words);
  void drop() { ++summary_.counts.dropped; }
  // For a row that goes for another reason than its length: in place of all three.
  void skip(const MaskedIds& row);

  RowSummary finish(std::vector<int32_t> ends_of_replies, uint64_t fingerprint);

 private:
  bool is_cut(const MaskedIds& row) const;
  int64_t length_that_loses(int64_t targets) const;

  size_t capacity_;
  bool drops_long_rows_;
  RowSummary summary_;
  LengthCounter lengths_;
  std::vector<int64_t> targets_at_;  // the number of targets at each position in a row
  int64_t all_targets_ = 0;
};

}  // namespace snug
