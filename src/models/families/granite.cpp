// Granite 3: Llama with constant factors on the embedding, the scores, the residual branches and the logits.
#include <cmath>

#include "models/decoder_family.hpp"

namespace snug {

void read_granite(const HfConfig& config, DecoderSpec& model) {
  const auto factor = [&](const char* key) { return config.has(key) ? read_factor(config, key, 1) : 1; };
  model.embedding_factor = factor("embedding_multiplier");
  model.attention_scale = factor("attention_multiplier");
  model.residual_factor = factor("residual_multiplier");
  model.logit_factor = 1 / factor("logits_scaling");
  for (LayerSpec& layer : model.layers) layer.qkv_bias = layer.out_bias = config.flag("attention_bias", false);
}

// If the field were left out, the scores would not be scaled at all.
void write_granite(HfConfig& config) {
  config.set("attention_multiplier", 1 / std::sqrt(config.number("head_dim", 1)));
}

static void read_granite3(const HfConfig& config, DecoderSpec& model) {
  read_granite(config, model);
  for (LayerSpec& layer : model.layers) layer.mlp_bias = config.flag("mlp_bias", false);
}

Family families::granite() {
  return decoder_family({.model_type = "granite",
                         .architecture = "GraniteForCausalLM",
                         .sizes = {32, 4096, 32, 32000, 2048},
                         .inner = 11008,
                         .needs_config_json = true,  // for the factors
                         .read = read_granite3,
                         .write = write_granite});
}

}  // namespace snug
