#include "objectives/head_chunks.hpp"

#include <algorithm>

namespace snug {

HeadChunk::HeadChunk(const ModelOutput& output, Range rows)
    : output_(output),
      rows_(rows),
      shape_{.rows = rows.count,
             .width = output.hidden.columns,
             .vocab = output.head.vocab,
             .padded_vocab = output.head.weight.value.rows,
             .target_share = output.scope.recorder().settings().target_share,
             .soft_cap = output.head.soft_cap} {}

Tensor HeadChunk::targets() const { return part_of(output_.scope.recorder().input(kTargets, kNoTarget)); }

void HeadChunk::record_statistics(const Tensor& log_sum_exp, const Tensor& target_logit) {
  const auto& [scope, hidden, head] = output_;
  Recorder& r = scope.recorder();
  logits_ = r.tensor(scope.name("logits"), Role::scratch, hidden.dtype, rows(), shape_.padded_vocab);
  log_sum_exp_ = log_sum_exp;
  r.record(
      op::VocabStatistics<>{shape_, part_of(hidden), head.weight.value, targets(), logits_, log_sum_exp, target_logit});
}

void HeadChunk::record_gradients(const Tensor& d_hidden, const Tensor& row_weights) const {
  const auto& [scope, hidden, head] = output_;
  Recorder& r = scope.recorder();
  r.record(op::VocabGradients<>{shape_,
                                part_of(hidden),
                                head.weight.value,
                                targets(),
                                log_sum_exp_,
                                r.scalars(),
                                logits_,
                                d_hidden,
                                head.weight.gradient,
                                {},
                                row_weights});
  head.trained_rows.head_backward(part_of(hidden), targets(), log_sum_exp_, row_weights, head.soft_cap);
}

std::vector<HeadChunk> head_chunks(const ModelOutput& output) {
  const int64_t rows = output.hidden.rows, chunk_rows = output.scope.recorder().settings().vocab_rows;
  std::vector<HeadChunk> chunks;
  for (int64_t first = 0; first < rows; first += chunk_rows) {
    chunks.emplace_back(output, Range{first, std::min(chunk_rows, rows - first)});
  }
  return chunks;
}

}  // namespace snug
