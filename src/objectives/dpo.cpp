#include "objectives/dpo.hpp"

#include <algorithm>

#include "objectives/head_chunks.hpp"

namespace snug {

// No gradient is known before a pair's last token is, so all chunks' statistics come first. The gradients then go
// through the chunks from the last, whose logits are still there. The others' are computed again.
void Dpo::record_ops(const ModelOutput& output) const {
  Recorder& r = output.scope.recorder();
  const int64_t rows = output.hidden.rows;
  const auto floats = [&](const char* name, int64_t count) {
    return r.tensor(output.scope.name(name), Role::scratch, DType::f32, count, 1);
  };
  const Tensor log_sum_exp = floats("log_sum_exp", rows), target_logit = floats("target_logit", rows);
  const Tensor row_weights = r.trains() ? floats("row_weights", rows) : Tensor{};
  const auto record_statistics = [&](HeadChunk& chunk) {
    chunk.record_statistics(chunk.part_of(log_sum_exp), chunk.part_of(target_logit));
  };

  std::vector<HeadChunk> chunks = head_chunks(output);
  std::for_each(chunks.begin(), chunks.end(), record_statistics);
  r.record(op::DpoLoss<>{{rows, pairs_, beta_},
                         r.input(kReplies, kNoTarget),
                         r.input(kReferences),
                         log_sum_exp,
                         target_logit,
                         floats("margins", pairs_),
                         floats("losses", pairs_),
                         r.tensor(kLogRatios, Role::metric, DType::f64, 1, pairs_),
                         r.tensor(kRewards, Role::metric, DType::f64, 1, 2),
                         r.totals(),
                         row_weights});
  if (!r.trains()) return;
  const Tensor d_hidden = r.first_gradient(output.hidden);
  for (auto chunk = chunks.rbegin(); chunk != chunks.rend(); ++chunk) {
    if (chunk != chunks.rbegin()) record_statistics(*chunk);
    chunk->record_gradients(chunk->part_of(d_hidden), chunk->part_of(row_weights));
  }
}

void Dpo::record(const ModelOutput& output) const {
  Recorder& r = output.scope.recorder();
  r.trains() ? r.on_backward([*this, output] { record_ops(output); }) : record_ops(output);
}

int64_t Dpo::count_terms(const Batch& batch) const {
  std::vector<bool> is_present(pairs_);
  for (const int32_t reply : batch.at(kReplies)) {
    if (reply != kNoTarget) is_present[reply / 2] = true;
  }
  return std::count(is_present.begin(), is_present.end(), true);
}

}  // namespace snug
