// Llama 2 and 3, and SmolLM2.
#include "models/decoder_family.hpp"

namespace snug {

static void read_llama(const HfConfig& config, DecoderSpec& model) {
  for (LayerSpec& layer : model.layers) {
    layer.qkv_bias = layer.out_bias = config.flag("attention_bias", false);
    layer.mlp_bias = config.flag("mlp_bias", false);
  }
}

Family families::llama() {
  return decoder_family({.model_type = "llama",
                         .architecture = "LlamaForCausalLM",
                         .sizes = {32, 4096, 32, 32000, 2048},
                         .inner = 11008,
                         .read = read_llama});
}

}  // namespace snug
