// The vocab projection, a chunk of rows at a time, so that the logits of all rows never exist.
#pragma once

#include <vector>

#include "graph/layers.hpp"

namespace snug {

class HeadChunk {
 public:
  HeadChunk(const ModelOutput& output, Range rows);

  // The chunk's part of a tensor with a row for each token of the micro-batch.
  Tensor part_of(const Tensor& whole) const { return whole.row_range(rows_.first, rows_.count); }
  Tensor targets() const;
  int64_t rows() const { return rows_.count; }

  // Computes the logits, and from them two numbers for each of the chunk's rows.
  void record_statistics(const Tensor& log_sum_exp, const Tensor& target_logit);
  // The gradients of the cross-entropy, weighted by row if `row_weights` is given. It uses up the logits, and no other
  // chunk's statistics may come between.
  void record_gradients(const Tensor& d_hidden, const Tensor& row_weights = {}) const;

 private:
  const ModelOutput& output_;
  Range rows_;
  VocabShape shape_;
  Tensor logits_, log_sum_exp_;
};

// They refer to `output`.
std::vector<HeadChunk> head_chunks(const ModelOutput& output);

}  // namespace snug
