// Gemma 2: norms on both sides of attention and the MLP, a GELU gate, a window in every other layer, and soft caps on
// the scores and the logits.
#include <cmath>

#include "models/decoder_family.hpp"

namespace snug {

void read_gemma(const HfConfig& config, DecoderSpec& model) {
  if (config.flag("use_bidirectional_attention", false))
    config.refuse("use_bidirectional_attention", "snug trains causal models");
  model.norms = NormPlaces::both;
  model.norm_offset = 1;
  model.embedding_factor = std::sqrt(static_cast<float>(model.sizes.width));
  model.attention_scale = 1 / std::sqrt(static_cast<float>(config.size("query_pre_attn_scalar", 256, kLargestSize)));
  for (LayerSpec& layer : model.layers) layer.qkv_bias = layer.out_bias = config.flag("attention_bias", false);
}

void write_gemma(HfConfig& config) { config.copy("head_dim", "query_pre_attn_scalar"); }

static void read_gemma2(const HfConfig& config, DecoderSpec& model) {
  read_gemma(config, model);
  read_windows(config, model, 4096, [](int64_t layer) { return layer % 2 == 0; });
  model.attention_cap = read_factor(config, "attn_logit_softcapping", 50);
  model.logit_cap = read_factor(config, "final_logit_softcapping", 30);
}

Family families::gemma2() {
  return decoder_family({.model_type = "gemma2",
                         .architecture = "Gemma2ForCausalLM",
                         .sizes = {26, 2304, 8, 256000, 8192},
                         .kv_heads = 4,
                         .inner = 9216,
                         .head_size = 256,
                         .gate = GateFunction::gelu,
                         .tied_head = true,
                         .padding_id = 0,
                         .needs_config_json = true,  // head_dim is not width / heads
                         .read = read_gemma2,
                         .write = write_gemma});
}

}  // namespace snug
