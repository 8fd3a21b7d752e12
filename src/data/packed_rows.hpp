// Rows with loss on some of their tokens, packed several to a sequence.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "data/length_spread.hpp"
#include "data/masked_ids.hpp"
#include "data/token_file.hpp"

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

class PackedRows {
 public:
  // Hands the rows over one by one, and returns the special tokens that end replies.
  using Producer = std::function<std::vector<int32_t>(const RowSink&)>;

  PackedRows() = default;
  // Loads sequences of `length` inputs from the token cache, or packs the rows of `produce` on a miss. `key` must cover
  // everything that the rows depend on. A row that is too long is truncated, or dropped with `drops_long_rows`.
  PackedRows(uint64_t key, int64_t length, bool drops_long_rows, const Producer& produce);

  int64_t sequences() const { return words_.count / (length_ + 1); }
  const RowSummary& summary() const { return summary_; }

  // Writes `length` values to each array.
  void read(int64_t sequence, int32_t* tokens, int32_t* targets, int32_t* first_visible) const;

 private:
  TokenArray words_;  // length + 1 for each sequence
  RowSummary summary_;
  int64_t length_ = 0;
};

}  // namespace snug
