// SmolLM3: Llama without RoPE in every fourth layer.
#include <algorithm>

#include "models/decoder_family.hpp"

namespace snug {

static void read_smollm3(const HfConfig& config, DecoderSpec& model) {
  const Json ropes = config.list("no_rope_layers");  // a 1 stands for a layer that has it
  const auto is_bit = [](const Json& one) { return one == 0 || one == 1; };
  if (config.has("no_rope_layers") &&
      (ropes.size() < model.layers.size() || !std::all_of(ropes.begin(), ropes.end(), is_bit)))
    config.refuse("no_rope_layers", "it must be a list with a 0 or a 1 for each layer");
  const int64_t period = config.size("no_rope_layer_interval", 4, kLargestSize);
  for (int64_t index = 0; index < model.sizes.layers; ++index) {
    LayerSpec& layer = model.layers[index];
    layer.has_rope = ropes.empty() ? (index + 1) % period != 0 : ropes[index] == 1;
    layer.qkv_bias = layer.out_bias = config.flag("attention_bias", false);
    layer.mlp_bias = config.flag("mlp_bias", false);
  }
  const bool slides = config.flag("use_sliding_window", false);
  read_windows(config, model, 0, [&](int64_t layer) { return slides && !model.layers[layer].has_rope; });
}

Family families::smollm3() {
  return decoder_family({.model_type = "smollm3",
                         .architecture = "SmolLM3ForCausalLM",
                         .sizes = {36, 2048, 16, 128256, 32768},
                         .kv_heads = 4,
                         .inner = 11008,
                         .rope = {.theta = 2e6},
                         .tied_head = true,
                         .padding_id = 128004,
                         .read = read_smollm3});
}

}  // namespace snug
