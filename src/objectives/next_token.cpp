#include "objectives/next_token.hpp"

#include <algorithm>

#include "objectives/head_chunks.hpp"

namespace snug {
namespace {

// The logits exist one chunk at a time, so each chunk yields its loss and both gradients before the next is made.
void record_chunks(const ModelOutput& output) {
  const Scope& scope = output.scope;
  Recorder& r = scope.recorder();
  const Tensor d_hidden = r.trains() ? r.first_gradient(output.hidden) : Tensor{};
  for (HeadChunk& chunk : head_chunks(output)) {
    const Tensor log_sum_exp = r.tensor(scope.name("log_sum_exp"), Role::scratch, DType::f32, chunk.rows(), 1);
    const Tensor target_logit = r.tensor(scope.name("target_logit"), Role::scratch, DType::f32, chunk.rows(), 1);
    chunk.record_statistics(log_sum_exp, target_logit);
    r.record(op::LossSum<>{chunk.rows(), chunk.targets(), log_sum_exp, target_logit, r.totals()});
    if (r.trains()) chunk.record_gradients(chunk.part_of(d_hidden));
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
