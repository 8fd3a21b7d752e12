#include "tune/shrink.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/units.hpp"

namespace snug {
namespace {

// Changes a size, and with it the operands that grow in proportion.
template <class... Spans>
void resize(int64_t& size, int64_t to, Spans&... spans) {
  ((spans.bytes = spans.bytes / size * to), ...);
  size = to;
}

template <class... Spans>
void reduce(int64_t& size, Spans&... spans) {
  resize(size, reduced_size(size), spans...);
}

template <class... Spans>
void reduce_attention(AttentionShape& shape, Spans&... spans) {
  const int64_t group = shape.heads / shape.kv_heads;
  resize(shape.kv_heads, std::min<int64_t>(shape.kv_heads, 2), spans...);
  shape.heads = group * shape.kv_heads;
  // A model's window and cap would do nothing here. The window must be shorter than a check's documents, and the cap
  // no more than the spread of the scores, whose queries and keys have unit variance.
  shape.window = std::min(shape.window, static_cast<int32_t>(ceil_div(shape.length, 3)));
  shape.soft_cap = std::min(shape.soft_cap, shape.score_scale() * std::sqrt(static_cast<float>(shape.head_size)));
}

template <class... Spans>
void reduce_delta(DeltaShape& shape, Spans&... spans) {
  const int64_t group = shape.group();
  // A_log's gradient has one sum for each value head. Of only a few, all might cancel to nearly nothing.
  constexpr int64_t kValueHeads = 8;
  resize(shape.key_heads, std::min(shape.key_heads, ceil_div(kValueHeads, group) + 1), spans...);
  shape.value_heads = group * shape.key_heads;
}

template <class... Spans>
void reduce_vocab(VocabShape& shape, Spans&... spans) {
  shape.vocab = reduced_size(shape.vocab, 2 * kVocabMultiple);
  resize(shape.padded_vocab, round_up(shape.vocab, kVocabMultiple), spans...);
}

void reduce_table(EmbeddingShape& shape, Span& table) {
  constexpr int64_t kIds = 100;
  shape.vocab = std::min(shape.vocab, kIds);
  table = table.slice(0, shape.vocab * shape.width);
}

template <class Other>
void shrink_one(Other&) {}

void shrink_one(op::Attention<>& o) { reduce_attention(o.shape, o.qkv, o.out, o.log_sum_exp); }
void shrink_one(op::AttentionBackward<>& o) {
  reduce_attention(o.shape, o.qkv, o.out, o.log_sum_exp, o.d_out, o.d_qkv);
}
// Enough for two splits of the keys, whatever the run's capacity is.
void shrink_one(op::CachedAttention<>& o) {
  resize(o.capacity, 700, o.cache);
  reduce_attention(o.shape, o.qkv, o.cache, o.out);
}
void shrink_one(op::DeltaRule<>& o) { reduce_delta(o.shape, o.qkv, o.a, o.b, o.a_log, o.dt_bias, o.out, o.state); }
void shrink_one(op::Nf4MatVec<>& o) {
  reduce(o.shape.rows, o.bias, o.addend, o.out);
  o.layout.elements = o.shape.rows * o.shape.columns;
  o.packed.bytes = o.layout.bytes();
}
void shrink_one(op::DeltaRuleBackward<>& o) {
  reduce_delta(o.shape, o.qkv, o.a, o.b, o.a_log, o.dt_bias, o.d_out, o.d_qkv, o.d_a, o.d_b, o.d_a_log, o.d_dt_bias);
}
void shrink_one(op::Embedding<>& o) { reduce_table(o.shape, o.token_table); }
void shrink_one(op::EmbeddingBackward<>& o) { reduce_table(o.shape, o.d_token_table); }
void shrink_one(op::LossSum<>& o) { reduce(o.rows, o.targets, o.log_sum_exp, o.target_logit); }
void shrink_one(op::DpoLoss<>& o) {
  reduce(o.shape.rows, o.replies, o.references, o.log_sum_exp, o.target_logit, o.row_weights);
  reduce(o.shape.pairs, o.margins, o.losses, o.log_ratios);
}

void shrink_one(op::VocabStatistics<>& o) {
  reduce_vocab(o.shape, o.weight, o.logits);
  reduce(o.shape.rows, o.hidden, o.targets, o.logits, o.log_sum_exp, o.target_logit);
}

void shrink_one(op::VocabGradients<>& o) {
  reduce_vocab(o.shape, o.weight, o.logits, o.d_weight);
  reduce(o.shape.rows, o.hidden, o.targets, o.logits, o.log_sum_exp, o.d_hidden, o.row_weights);
}

void shrink_one(op::MatmulAdd<>& o) {
  reduce(o.shape.m, o.a, o.sum, o.a_sums);
  reduce(o.shape.n, o.b, o.sum, o.b_sums);
  reduce(o.shape.k, o.a, o.b);
}

void shrink_one(op::MatmulGelu<>& o) {
  reduce(o.shape.m, o.a, o.addend, o.inner, o.out);
  reduce(o.shape.n, o.b, o.addend, o.inner, o.out, o.bias);
  reduce(o.shape.k, o.a, o.b);
}

void shrink_one(op::MatmulGeluBackward<>& o) {
  reduce(o.shape.m, o.a, o.addend, o.inner, o.d_inner);
  reduce(o.shape.n, o.b, o.addend, o.inner, o.d_inner);
  reduce(o.shape.k, o.a, o.b);
}

void shrink_one(op::Maximum<>& o) {
  reduce(o.shape.rows, o.x);
  reduce(o.shape.columns, o.x);
}

void shrink_one(op::Quantize<>& o) {
  reduce(o.shape.rows, o.x, o.out);
  reduce(o.shape.columns, o.x, o.out);
  o.transposed.bytes = o.shape.columns * padded_for_fp8(o.shape.rows);
}

void shrink_one(op::MatmulLowRank<>& o) {
  reduce(o.shape.m, o.a, o.low_a, o.residual, o.out);
  reduce(o.shape.n, o.b, o.low_b, o.residual, o.out, o.bias);
  reduce(o.shape.k, o.a, o.b);
}

void shrink_one(op::MatmulSwiGlu<>& o) {
  reduce(o.shape.m, o.a, o.low_a, o.inner, o.out);
  reduce(o.shape.n, o.b, o.low_b, o.inner, o.out, o.bias);
  reduce(o.shape.k, o.a, o.b);
}

void shrink_one(op::MatmulSwiGluBackward<>& o) {
  reduce(o.shape.m, o.a, o.low_a, o.inner, o.d_inner);
  reduce(o.shape.n, o.b, o.low_b, o.inner, o.d_inner);
  reduce(o.shape.k, o.a, o.b);
}

void shrink_one(op::AdapterBackward<>& o) { reduce(o.shape.rows, o.d_out, o.low, o.d_low); }

void shrink_one(op::GroupedMatmul<>& o) {
  reduce(o.shape.n, o.b, o.out);
  reduce(o.shape.k, o.a, o.b);
}

void shrink_one(op::GroupedMatmulAdd<>& o) {
  reduce(o.shape.n, o.a, o.sum);
  reduce(o.shape.k, o.b, o.sum);
}

void shrink_one(op::Dequantize<>& o) {
  o.matrices = std::min<int64_t>(o.matrices, 2);
  o.layout.elements = reduced_size(o.layout.elements, kNf4Block * kNf4Group);
  o.packed.bytes = o.matrices * o.layout.bytes();
  o.out.bytes = o.matrices * o.layout.elements * size_of(o.out.dtype);
}

void shrink_one(op::PutRows<>& o) {
  std::iota(o.list.ids, o.list.ids + o.list.count, 0);
  o.table.bytes = o.rows.bytes;
}

}  // namespace

int64_t reduced_size(int64_t size, int64_t tile) { return std::min(size, 2 * tile + (size - 1) % tile + 1); }

void shrink(Op& op) {
  std::visit([](auto& one) { shrink_one(one); }, op);
}

}  // namespace snug
