#include "graph/token_rows.hpp"

#include <algorithm>

namespace snug {

// The vocab kernels take a group as a padded table, which needs one spare row to stand for all other ids.
static_assert(IdList::kMost < kVocabMultiple);

TrainedRows::TrainedRows(const Scope& scope, int64_t width) : scope_(scope / "token_adapter") {
  const TokenRows& tokens = scope.recorder().settings().lora.tokens;
  const auto found = tokens.find(scope.name());
  if (found == tokens.end()) return;
  const std::vector<int32_t>& ids = found->second;
  const int64_t count = std::ssize(ids);
  for (int64_t first = 0; first < count; first += IdList::kMost) {
    Group& group = groups_.emplace_back(Group{.first = first});
    group.list.count = static_cast<int32_t>(std::min<int64_t>(IdList::kMost, count - first));
    std::copy_n(ids.begin() + first, group.list.count, group.list.ids);
  }
  rows_ = scope.recorder().parameter({.name = scope.name(kTokenRows),
                                      .shape = {count, width},
                                      .padding = (groups_.back().first + kVocabMultiple - count) * width,
                                      .use = Parameter::Use::adapter,
                                      .tokens = ids});
}

void TrainedRows::put_into(const Tensor& table) const {
  for (const auto& [first, list] : groups_) {
    scope_.recorder().record(op::PutRows<>{list, table.columns, rows_.value.row_range(first, list.count), table});
  }
}

Tensor TrainedRows::find(const IdList& list, const Tensor& ids) const {
  const Tensor indices = scope_.recorder().tensor(scope_.name("indices"), Role::scratch, DType::i32, ids.rows, 1);
  scope_.recorder().record(op::FindIds<>{list, ids.rows, ids, indices});
  return indices;
}

void TrainedRows::embedding_backward(const EmbeddingShape& shape, const Tensor& tokens, const Tensor& d_out) const {
  for (auto [first, list] : groups_) {
    // All other ids act as the padding id, which takes no gradient. So does the model's own padding id.
    std::replace(list.ids, list.ids + list.count, static_cast<int32_t>(shape.padding_id), kNoTarget);
    const EmbeddingShape own{shape.sequences, shape.length, shape.width, list.count + 1, list.count};
    const Tensor indices = find(list, tokens);
    scope_.recorder().record(
        op::EmbeddingBackward<>{own, indices, {}, d_out, rows_.gradient.row_range(first, own.vocab)});
  }
}

// A group is treated as a slice of the vocab, as a rank's rows are under parallel.vocab. Its logits are recomputed by
// the kernels that computed the table's, so that they round alike. The hidden state already has its whole gradient.
void TrainedRows::head_backward(const Tensor& hidden, const Tensor& targets, const Tensor& log_sum_exp,
                                const Tensor& row_weights, float soft_cap) const {
  Recorder& r = scope_.recorder();
  const auto scratch = [&](const char* name, DType dtype, int64_t columns) {
    return r.tensor(scope_.name(name), Role::scratch, dtype, hidden.rows, columns);
  };
  for (const auto& [first, list] : groups_) {
    const VocabShape shape{hidden.rows, hidden.columns, list.count, kVocabMultiple, {}, r.settings().target_share,
                           soft_cap};
    const Tensor weight = rows_.value.row_range(first, kVocabMultiple);
    const Tensor indices = find(list, targets);
    const Tensor logits = scratch("logits", hidden.dtype, kVocabMultiple);
    const Tensor own_log_sum_exp = scratch("log_sum_exp", DType::f32, 1);
    r.record(op::VocabStatistics<>{shape, hidden, weight, indices, logits, own_log_sum_exp,
                                   scratch("target_logit", DType::f32, 1)});
    r.record(op::VocabGradients<>{shape,
                                  hidden,
                                  weight,
                                  indices,
                                  log_sum_exp,
                                  r.scalars(),
                                  logits,
                                  scratch("hidden.grad", hidden.dtype, hidden.columns),
                                  rows_.gradient.row_range(first, kVocabMultiple),
                                  {},
                                  row_weights});
  }
}

}  // namespace snug
