// Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values.
#include "models/decoder_family.hpp"

namespace snug {

static void read_qwen2(const HfConfig& config, DecoderSpec& model) {
  read_qwen_windows(config, model);
  for (LayerSpec& layer : model.layers) layer.qkv_bias = true;
}

Family families::qwen2() {
  return decoder_family({.model_type = "qwen2",
                         .architecture = "Qwen2ForCausalLM",
                         .sizes = {32, 4096, 32, 151936, 32768},
                         .kv_heads = 32,
                         .inner = 22016,
                         .read = read_qwen2});
}

}  // namespace snug
