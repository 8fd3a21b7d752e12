#include "models/decoder.hpp"

#include "graph/layers.hpp"

namespace snug {
namespace {

Tensor self_attention(const Scope& s, const DecoderSpec& m, const LayerSpec& layer, const Tensor& x) {
  const Init init = normal(m.init_spread);
  const AttentionOptions heads{m.sizes.heads, layer.kv_heads, s.recorder().first_visible()};
  const int64_t queries = m.sizes.heads * layer.head_size;
  const int64_t keys = layer.kv_heads * layer.head_size;

  Tensor h = joined_linear(s, x, {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}, {init, layer.qkv_bias});
  h = rotary(s, h, heads, {layer.frequencies, layer.head_norms ? std::optional(m.epsilon) : std::nullopt});
  h = attention(s, h, heads);
  return linear(s / "o_proj", h, m.sizes.width, {init, layer.out_bias});
}

Tensor gated_mlp(const Scope& s, const DecoderSpec& m, const LayerSpec& layer, const Tensor& x,
                 const Tensor& residual) {
  const Init init = normal(m.init_spread);
  Tensor h = joined_linear(s, x, {{"gate_proj", layer.inner}, {"up_proj", layer.inner}}, {init, layer.mlp_bias});
  h = swiglu(s / "act", h);
  return linear(s / "down_proj", h, m.sizes.width, {.init = init, .bias = layer.mlp_bias, .residual = residual});
}

}  // namespace

ModelOutput record_decoder(Recorder& recorder, const DecoderSpec& model) {
  const ModelSizes& sizes = model.sizes;
  const NormOptions rms{model.epsilon, NormKind::rms};
  const Scope body(recorder, "model");
  const Scope head(recorder, "lm_head");
  std::optional<ExpertLayers> experts;
  if (model.experts) experts.emplace(recorder, *model.experts);

  recorder.begin_stage("embedding");
  const VocabTable table = vocab_table(body / "embed_tokens", sizes.vocab, sizes.width,
                                       {.spread = model.init_spread, .zero_row = model.padding_id});
  Tensor x = embedding(body / "embed_tokens", table, recorder.tokens(), {.padding_id = model.padding_id});

  for (size_t index = 0; index < model.layers.size(); ++index) {
    const LayerSpec& layer = model.layers[index];
    recorder.begin_stage("block " + std::to_string(index));
    const Scope s = body / "layers" / std::to_string(index);
    const Tensor h = self_attention(s / "self_attn", model, layer, norm(s / "input_layernorm", x, rms));
    const auto [stream, normed] = add_norm(s / "post_attention_layernorm", h, x, rms);
    const Scope mlp = s / layer.mlp_name;
    x = layer.is_sparse ? experts.value()(mlp, normed, stream) : gated_mlp(mlp, model, layer, normed, stream);
  }

  recorder.begin_stage("head");
  if (experts) experts->balancing_loss(head);
  x = norm(body / "norm", x, rms);
  return lm_head(head, x,
                 model.tied_head ? table : vocab_table(head, sizes.vocab, sizes.width, normal(model.init_spread)));
}

}  // namespace snug
