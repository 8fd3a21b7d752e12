#include "models/decoder.hpp"

#include "graph/layers.hpp"

namespace snug {
namespace {

NormOptions norm_of(const DecoderSpec& m) { return {m.epsilon, NormKind::rms, m.norm_offset}; }

// The parts as one matmul, whether the files hold them as several matrices or as `one`.
Tensor projection(const Scope& s, const Tensor& x, const std::vector<LinearPart>& parts, const char* one,
                  const LinearOptions& options) {
  if (one == nullptr) return joined_linear(s, x, parts, options);
  int64_t outputs = 0;
  for (const LinearPart& part : parts) outputs += part.outputs;
  return linear(s / one, x, outputs, options);
}

Tensor with_positions(const Scope& s, const DecoderSpec& m, const LayerSpec& layer, const Tensor& qkv,
                      const AttentionOptions& heads) {
  const Recorder& r = s.recorder();
  const Rope& rope = layer.is_windowed ? m.ropes.windowed : m.ropes.full;
  // A text that is generated has one length, and so has a sequence that is not packed.
  const int64_t length = r.generates() ? r.settings().cache_length : r.settings().length;
  const bool has_both = rope.is_long(length) && r.settings().packed;
  return rotary(s, qkv, heads,
                {.frequencies = rope.is_long(length) && !has_both ? rope.long_frequencies : rope.frequencies,
                 .norm_epsilon = layer.head_norms != HeadNorms::none ? std::optional(m.epsilon) : std::nullopt,
                 .magnitude = rope.magnitude,
                 .weight_offset = m.norm_offset,
                 .norms_all_heads = layer.head_norms == HeadNorms::all,
                 .long_frequencies = has_both ? rope.long_frequencies : std::vector<float>(),
                 .short_context = has_both ? rope.short_context : 0});
}

Tensor self_attention(const Scope& s, const DecoderSpec& m, const LayerSpec& layer, const Tensor& x) {
  const Init init = normal(m.init_spread);
  const AttentionOptions heads{
      m.sizes.heads,     layer.kv_heads, s.recorder().first_visible(), layer.is_windowed ? m.window : 0,
      m.attention_scale, m.attention_cap};
  const int64_t queries = (layer.gates_attention ? 2 : 1) * m.sizes.heads * layer.head_size;
  const int64_t keys = layer.kv_heads * layer.head_size;

  Tensor h =
      projection(s, x, {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}, m.qkv_name, {init, layer.qkv_bias});
  Tensor gates;
  if (layer.gates_attention) std::tie(h, gates) = split_off_gates(s, h, m.sizes.heads, layer.head_size);
  if (layer.has_rope) h = with_positions(s, m, layer, h, heads);
  h = attention(s, h, heads);
  if (gates) h = gated(s, h, gates, OutputGate::sigmoid);
  return linear(s / "o_proj", h, m.sizes.width, {init, layer.out_bias});
}

Tensor gated_delta_net(const Scope& s, const DecoderSpec& m, const Tensor& x) {
  const DeltaHeads& heads = m.delta_heads;
  const LinearOptions plain{.init = normal(m.init_spread), .bias = false};
  const Tensor first_visible = s.recorder().first_visible();
  const int64_t values = heads.value_heads * heads.value_size;

  const Tensor qkv = linear(s / "in_proj_qkv", x, 2 * heads.key_heads * heads.key_size + values, plain);
  const Tensor z = linear(s / "in_proj_z", x, values, plain);
  const Tensor b = linear(s / "in_proj_b", x, heads.value_heads, plain);
  const Tensor a = linear(s / "in_proj_a", x, heads.value_heads, plain);
  const Tensor mixed = causal_conv(s / "conv1d", qkv, {m.conv_taps, plain.init, first_visible});
  Tensor h = delta_rule(s, {mixed, a, b, first_visible}, heads);
  // Each head is a row to the norm, whose weight has no offset.
  h = norm(s / "norm", {h, x.rows * heads.value_heads, heads.value_size},
           {.epsilon = m.epsilon, .kind = NormKind::rms, .is_saved_in_fp32 = true});
  return linear(s / "out_proj", gated(s, h, z, OutputGate::silu), m.sizes.width, plain);
}

Tensor gated_mlp(const Scope& s, const DecoderSpec& m, const LayerSpec& layer, const Tensor& x,
                 const Tensor& residual = {}) {
  const Init init = normal(m.init_spread);
  Tensor h =
      projection(s, x, {{"gate_proj", layer.inner}, {"up_proj", layer.inner}}, m.gate_up_name, {init, layer.mlp_bias});
  h = swiglu(s / "act", h, m.gate);
  return linear(s / m.down_name, h, m.sizes.width, {.init = init, .bias = layer.mlp_bias, .residual = residual});
}

Tensor times(const Scope& s, const Tensor& x, float factor) {
  return factor == 1 ? x : scaled(s / "scaled", x, factor);
}

Tensor block_with_norms_before(const Scope& s, const DecoderSpec& m, const LayerSpec& layer, const Tensor& x,
                               std::optional<ExpertLayers>& experts) {
  Tensor h = norm(s / "input_layernorm", x, norm_of(m));
  h = layer.is_delta_net ? gated_delta_net(s / "linear_attn", m, h) : self_attention(s / "self_attn", m, layer, h);
  const auto [stream, normed] =
      add_norm(s / "post_attention_layernorm", times(s / "self_attn", h, m.residual_factor), x, norm_of(m));
  const Scope mlp = s / layer.mlp_name;
  if (layer.is_sparse) return experts.value()(mlp, normed, stream);
  if (m.residual_factor == 1) return gated_mlp(mlp, m, layer, normed, stream);
  return scaled(mlp / "sum", gated_mlp(mlp, m, layer, normed), m.residual_factor, stream);
}

Tensor block_with_norms_after(const Scope& s, const DecoderSpec& m, const LayerSpec& layer, const Tensor& x) {
  const NormOptions rms = norm_of(m);
  const bool has_both = m.norms == NormPlaces::both;
  Tensor h = self_attention(s / "self_attn", m, layer, has_both ? norm(s / "input_layernorm", x, rms) : x);
  h = norm(s / "post_attention_layernorm", h, rms);
  SumAndNorm middle;
  if (has_both) {
    middle = add_norm(s / "pre_feedforward_layernorm", h, x, rms);
  } else {
    middle.sum = middle.normed = scaled(s / "self_attn.sum", h, 1, x);
  }
  h = norm(s / "post_feedforward_layernorm", gated_mlp(s / layer.mlp_name, m, layer, middle.normed), rms);
  return scaled(s / layer.mlp_name / "sum", h, 1, middle.sum);
}

}  // namespace

ModelOutput record_decoder(Recorder& recorder, const DecoderSpec& model) {
  const ModelSizes& sizes = model.sizes;
  const Scope body(recorder, model.body_name);
  const Scope head(recorder, "lm_head");
  std::optional<ExpertLayers> experts;
  if (model.experts) experts.emplace(recorder, *model.experts);

  recorder.begin_stage("embedding");
  const VocabTable table = vocab_table(body / "embed_tokens", sizes.vocab, sizes.width,
                                       {.spread = model.init_spread, .zero_row = model.padding_id});
  Tensor x = embedding(body / "embed_tokens", table, recorder.tokens(), {.padding_id = model.padding_id});
  x = times(body / "embed_tokens", x, model.embedding_factor);

  for (size_t index = 0; index < model.layers.size(); ++index) {
    const LayerSpec& layer = model.layers[index];
    recorder.begin_stage("block " + std::to_string(index));
    const Scope s = body / "layers" / std::to_string(index);
    x = model.norms == NormPlaces::before ? block_with_norms_before(s, model, layer, x, experts)
                                          : block_with_norms_after(s, model, layer, x);
  }

  recorder.begin_stage("head");
  if (experts) experts->balancing_loss(head);
  // The hidden state is far smaller than the logits, so it takes their factor.
  x = times(body / "norm", norm(body / "norm", x, norm_of(model)), model.logit_factor);
  VocabTable of_head = model.tied_head ? table : vocab_table(head, sizes.vocab, sizes.width, normal(model.init_spread));
  of_head.soft_cap = model.logit_cap;
  return lm_head(head, x, of_head);
}

}  // namespace snug
