// Pairs of a chosen and a rejected row. Unlike other rows they are not packed in advance, as a step counts them.
#pragma once

#include "data/row_cutter.hpp"
#include "data/token_file.hpp"

namespace snug {

class StoredPairs {
 public:
  StoredPairs() = default;
  // As for PackedRows. `produce` hands over each chosen row and then its rejected one. A pair goes if either does.
  StoredPairs(uint64_t key, int64_t length, bool drops_long_rows, const RowProducer& produce);

  int64_t pairs() const { return std::ssize(by_size_); }
  const RowSummary& summary() const { return summary_; }  // it counts rows, two for each pair

  // The places that a row takes in a sequence. Row 2p is pair p's chosen one, and row 2p + 1 its rejected one.
  int64_t row_size(int64_t row) const { return starts_[row + 1] - starts_[row] - 1; }
  int64_t pair_size(int64_t pair) const { return row_size(2 * pair) + row_size(2 * pair + 1); }
  int64_t largest_pair() const { return by_size_.empty() ? 0 : pair_size(by_size_.back()); }
  // Writes row_size() values to each array.
  void read(int64_t row, int32_t* tokens, int32_t* targets) const;

  // The pair at `index` of an endless random order, in which each comes once an epoch. The pairs are sorted by size
  // into `batch_size` strata, and each batch draws one from each. So all batches have nearly the same number of tokens,
  // and a plan that has room for the largest wastes little on the others.
  int64_t shuffled(int64_t index, int64_t batch_size, uint64_t key) const;

 private:
  TokenArray words_;
  RowSummary summary_;
  std::vector<int64_t> starts_ = {0};  // of each row's words, and the end of the last
  std::vector<int64_t> by_size_;       // the pairs, the smallest first
};

}  // namespace snug
