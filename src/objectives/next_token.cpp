#include "objectives/next_token.hpp"

#include <algorithm>

namespace snug {
namespace {

// The logits exist one chunk at a time, so each chunk yields its loss and both gradients before the next is made.
void record_chunks(const ModelOutput& output) {
  const auto& [scope, hidden, head] = output;
  Recorder& r = scope.recorder();
  const int64_t chunk_rows = r.settings().vocab_rows;
  const Tensor d_hidden = r.trains() ? r.first_gradient(hidden) : Tensor{};
  for (int64_t first = 0; first < hidden.rows; first += chunk_rows) {
    const int64_t rows = std::min(chunk_rows, hidden.rows - first);
    const VocabShape shape{
        rows, hidden.columns, head.vocab, head.weight.value.rows, {}, r.settings().target_share, head.soft_cap};
    const Tensor chunk = hidden.row_range(first, rows);
    const Tensor targets = r.input(kTargets, kNoTarget).row_range(first, rows);
    const Tensor logits = r.tensor(scope.name("logits"), Role::scratch, hidden.dtype, rows, shape.padded_vocab);
    const Tensor log_sum_exp = r.tensor(scope.name("log_sum_exp"), Role::scratch, DType::f32, rows, 1);
    const Tensor target_logit = r.tensor(scope.name("target_logit"), Role::scratch, DType::f32, rows, 1);
    r.record(op::VocabStatistics<>{shape, chunk, head.weight.value, targets, logits, log_sum_exp, target_logit});
    r.record(op::LossSum<>{rows, targets, log_sum_exp, target_logit, r.totals()});
    if (!r.trains()) continue;
    r.record(op::VocabGradients<>{shape, chunk, head.weight.value, targets, log_sum_exp, r.scalars(), logits,
                                  d_hidden.row_range(first, rows), head.weight.gradient});
    head.trained_rows.head_backward(chunk, targets, log_sum_exp, head.soft_cap);
  }
}

}  // namespace

void NextToken::record(const ModelOutput& output) const {
  Recorder& r = output.scope.recorder();
  r.trains() ? r.on_backward([output] { record_chunks(output); }) : record_chunks(output);
}

int64_t NextToken::count_terms(const Batch& batch) const {
  const std::vector<int32_t>& targets = batch.at(kTargets);
  return std::ssize(targets) - std::count(targets.begin(), targets.end(), kNoTarget);
}

}  // namespace snug
