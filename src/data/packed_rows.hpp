// Rows with loss on some of their tokens, packed several to a sequence.
#pragma once

#include <cstdint>

#include "data/row_cutter.hpp"
#include "data/token_file.hpp"

namespace snug {

class PackedRows {
 public:
  PackedRows() = default;
  // Loads sequences of `length` inputs from the token cache, or packs the rows of `produce` on a miss. `key` must cover
  // everything that the rows depend on. A row that is too long is truncated, or dropped with `drops_long_rows`.
  PackedRows(uint64_t key, int64_t length, bool drops_long_rows, const RowProducer& produce);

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
