// Qwen3: Llama with an RMSNorm on each head's query and key.
#include "models/decoder_family.hpp"

namespace snug {

static void read_qwen3(const HfConfig& config, DecoderSpec& model) {
  read_qwen_windows(config, model);
  for (LayerSpec& layer : model.layers) {
    layer.qkv_bias = layer.out_bias = config.flag("attention_bias", false);
    layer.head_norms = HeadNorms::each;
  }
}

Family families::qwen3() {
  return decoder_family({.model_type = "qwen3",
                         .architecture = "Qwen3ForCausalLM",
                         .sizes = {32, 4096, 32, 151936, 32768},
                         .kv_heads = 32,
                         .inner = 22016,
                         .head_size = 128,
                         .needs_config_json = true,  // head_dim is seldom width / heads
                         .read = read_qwen3});
}

}  // namespace snug
