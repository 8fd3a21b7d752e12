#include "graph/layers.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/units.hpp"

namespace snug {
namespace {

AttentionShape attention_shape(const Recorder& r, const Tensor& qkv, const AttentionOptions& options) {
  return {r.settings().sequences,
          r.settings().length,
          options.heads,
          options.kv_heads,
          qkv.columns / (options.heads + 2 * options.kv_heads),
          {},
          static_cast<int32_t>(options.window),
          options.scale,
          options.soft_cap};
}

}  // namespace

VocabTable vocab_table(const Scope& scope, int64_t vocab, int64_t width, Init init) {
  const int64_t padding = (round_up(vocab, kVocabMultiple) - vocab) * width;
  return {scope.recorder().parameter({scope.name("weight"), {vocab, width}, init, padding}), vocab,
          TrainedRows(scope, width)};
}

Tensor embedding(const Scope& scope, const VocabTable& table, const Tensor& tokens, const EmbeddingOptions& options) {
  Recorder& r = scope.recorder();
  const int64_t width = table.weight.value.columns;
  const EmbeddingShape shape{r.settings().sequences, r.settings().length, width, table.vocab, options.padding_id};
  const Weight positions =
      options.positions > 0 ? r.parameter({scope.name("weight"), {options.positions, width}, options.init}) : Weight{};
  const Tensor out = r.activation(scope.name("out"), tokens.rows, width);
  table.trained_rows.put_into(table.weight.value);
  r.record(op::Embedding<>{shape, tokens, options.first_visible, table.weight.value, positions.value, out});

  r.on_backward([=, &r] {
    table.trained_rows.embedding_backward(shape, tokens, r.gradient(out));
    if (!table.weight.gradient) return;
    r.record(op::EmbeddingBackward<>{shape, tokens, options.first_visible, r.gradient(out), table.weight.gradient,
                                     positions.gradient});
  });
  return out;
}

SumAndNorm add_norm(const Scope& scope, const Tensor& x, const Tensor& residual, const NormOptions& options) {
  Recorder& r = scope.recorder();
  const NormShape shape{x.rows, x.columns, options.epsilon, options.kind, options.weight_offset};
  const Weight weight = r.parameter({.name = scope.name("weight"),
                                     .shape = {shape.width},
                                     .init = constant(1 - options.weight_offset),
                                     .is_saved_in_fp32 = options.is_saved_in_fp32});
  const Weight bias =
      options.kind == NormKind::layer ? r.parameter({scope.name("bias"), {shape.width}, constant(0)}) : Weight{};
  const Tensor sum = residual ? r.activation(scope.name("sum"), shape.rows, shape.width) : x;
  const Tensor out = r.activation(scope.name("out"), shape.rows, shape.width);
  const Tensor statistics = r.tensor(scope.name("statistics"), Role::activation, DType::f32, shape.rows, 2);
  r.record(op::Norm<>{shape, x, residual, weight.value, bias.value, residual ? sum : Tensor{}, out, statistics});

  r.on_backward([=, &r] {
    r.record(op::NormBackward<>{.shape = shape,
                                .d_out = r.gradient(out),
                                .d_residual = r.gradient(sum),
                                .x = sum,
                                .weight = weight.value,
                                .statistics = statistics,
                                .d_x = r.replace_gradient(sum),
                                .d_weight = weight.gradient,
                                .d_bias = bias.gradient});
    if (!residual) return;
    r.first_gradient(x, r.gradient(sum));
    r.first_gradient(residual, r.gradient(sum));
  });
  return {sum, out};
}

Tensor norm(const Scope& scope, const Tensor& x, const NormOptions& options) {
  return add_norm(scope, x, {}, options).normed;
}

Tensor scaled(const Scope& scope, const Tensor& x, float factor, const Tensor& residual) {
  Recorder& r = scope.recorder();
  const Tensor out = r.activation(scope.name("out"), x.rows, x.columns);
  r.record(op::Add<>{x.elements(), x, residual, out, factor});

  r.on_backward([=, &r] {
    if (residual) r.first_gradient(residual, r.gradient(out));
    if (factor == 1) return r.first_gradient(x, r.gradient(out));
    r.record(op::Add<>{x.elements(), r.gradient(out), {}, r.first_gradient(x), factor});
  });
  return out;
}

Tensor gelu(const Scope& scope, const Tensor& x) {
  Recorder& r = scope.recorder();
  const Tensor out = r.activation(scope.name("out"), x.rows, x.columns);
  r.record(op::Gelu<>{x.elements(), x, out});

  r.on_backward([=, &r] { r.record(op::GeluBackward<>{x.elements(), r.gradient(out), x, r.first_gradient(x)}); });
  return out;
}

Tensor swiglu(const Scope& scope, const Tensor& x, GateFunction function) {
  Recorder& r = scope.recorder();
  const MatrixShape shape{x.rows, x.columns / 2};
  const Tensor out = r.activation(scope.name("out"), shape.rows, shape.columns);
  r.record(op::SwiGlu<>{.shape = shape, .x = x, .out = out, .function = function});

  r.on_backward([=, &r] {
    r.record(op::SwiGluBackward<>{
        .shape = shape, .d_out = r.gradient(out), .x = x, .d_x = r.first_gradient(x), .function = function});
  });
  return out;
}

Tensor gated(const Scope& scope, const Tensor& x, const Tensor& gate, OutputGate function) {
  Recorder& r = scope.recorder();
  const Tensor out = r.activation(scope.name("gated"), gate.rows, gate.columns);
  r.record(op::Gate<>{x.elements(), function, x, gate, out});

  r.on_backward([=, &r] {
    r.record(op::GateBackward<>{x.elements(), function, r.gradient(out), x, gate, r.first_gradient(x),
                                r.first_gradient(gate)});
  });
  return out;
}

std::pair<Tensor, Tensor> split_off_gates(const Scope& scope, const Tensor& x, int64_t heads, int64_t head_size) {
  Recorder& r = scope.recorder();
  const InterleavedShape shape{x.rows, heads, head_size, x.columns - 2 * heads * head_size};
  const Tensor qkv = r.activation(scope.name("qkv"), x.rows, shape.first_columns());
  const Tensor gates = r.activation(scope.name("gates"), x.rows, shape.second_columns());
  r.record(op::Deinterleave<>{shape, x, qkv, gates});

  r.on_backward([=, &r] {
    r.record(op::Interleave<>{shape, r.gradient(qkv), r.gradient(gates), r.first_gradient(x)});
  });
  return {qkv, gates};
}

Tensor rotary(const Scope& scope, const Tensor& qkv, const AttentionOptions& heads, const RotaryOptions& options) {
  Recorder& r = scope.recorder();
  RotaryShape shape{.qkv = attention_shape(r, qkv, heads),
                    .pairs = static_cast<int32_t>(options.frequencies.size()),
                    .magnitude = options.magnitude,
                    .epsilon = options.norm_epsilon.value_or(0),
                    .weight_offset = options.weight_offset,
                    .norms_all_heads = options.norms_all_heads,
                    .short_context = static_cast<int32_t>(options.short_context)};
  const int64_t head_size = shape.qkv.head_size;
  ensure(shape.pairs > 0 && shape.pairs <= head_size / 2 && head_size <= kLargestHead, "the pairs lie within a head");
  ensure(shape.pairs + std::ssize(options.long_frequencies) <= kLargestHead / 2, "an op has room for its frequencies");
  std::ranges::copy(options.long_frequencies, std::ranges::copy(options.frequencies, shape.frequencies).out);
  const auto norm_weight = [&](const char* name, int64_t count) {
    const int64_t width = (options.norms_all_heads ? count : 1) * head_size;
    return options.norm_epsilon ? r.parameter({scope.name(name), {width}, constant(1 - options.weight_offset)})
                                : Weight{};
  };
  const Weight queries = norm_weight("q_norm.weight", heads.heads);
  const Weight keys = norm_weight("k_norm.weight", heads.kv_heads);
  const Tensor out = r.activation(scope.name("rotated"), qkv.rows, qkv.columns);
  r.record(op::Rotary<>{shape, qkv, heads.first_visible, queries.value, keys.value, out});

  r.on_backward([=, &r] {
    // Without the norms, the backward op does not need qkv, so it need not be saved.
    r.record(op::RotaryBackward<>{shape, r.gradient(out), queries.value ? qkv : Tensor{}, heads.first_visible,
                                  queries.value, keys.value, r.first_gradient(qkv), queries.gradient, keys.gradient});
  });
  return out;
}

Tensor attention(const Scope& scope, const Tensor& qkv, const AttentionOptions& options) {
  Recorder& r = scope.recorder();
  const AttentionShape shape = attention_shape(r, qkv, options);
  const Tensor out = r.activation(scope.name("out"), qkv.rows, shape.heads * shape.head_size);
  if (r.generates()) {
    const int64_t capacity = r.settings().cache_length;
    const Tensor cache =
        r.tensor(scope.name("kv_cache"), Role::persistent, qkv.dtype, 2 * shape.kv_heads * capacity, shape.head_size);
    r.record(op::CachedAttention<>{shape, capacity, qkv, options.first_visible, cache, out});
    return out;
  }
  const Tensor log_sum_exp =
      r.tensor(scope.name("log_sum_exp"), Role::activation, DType::f32, shape.sequences * shape.heads, shape.length);
  r.record(op::Attention<>{shape, qkv, options.first_visible, out, log_sum_exp});

  r.on_backward([=, &r] {
    r.record(op::AttentionBackward<>{shape, qkv, options.first_visible, out, r.gradient(out), log_sum_exp,
                                     r.first_gradient(qkv)});
  });
  return out;
}

ModelOutput lm_head(const Scope& scope, const Tensor& hidden, const VocabTable& table) {
  // A tied table needs the trained rows again: it may have been fetched anew since the embedding.
  table.trained_rows.put_into(table.weight.value);
  scope.recorder().mark_head(table.weight);
  return {scope, hidden, table};
}

void record_logits(const ModelOutput& output) {
  Recorder& r = output.scope.recorder();
  const Tensor& table = output.head.weight.value;
  const MatmulShape shape{.m = 1, .n = table.rows, .k = table.columns, .b_transposed = true};
  const Tensor logits = r.tensor(kLogits, Role::persistent, output.hidden.dtype, 1, shape.n);
  r.record(op::Matmul<>{.shape = shape, .a = output.hidden, .b = table, .out = logits});
}

}  // namespace snug
