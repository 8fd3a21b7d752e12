// Mixtral: Llama with experts in every layer.
#include "models/decoder_family.hpp"

namespace snug {

static void read_mixtral(const HfConfig& config, DecoderSpec& model) {
  read_window(config, model, 0);
  if (config.number("router_jitter_noise", 0) > 0) {
    config.refuse("router_jitter_noise", "snug adds no noise to the router's input. Set it to 0 to train without");
  }
  ExpertOptions& experts = model.experts.value();
  experts.inner = model.layers.front().inner;
  experts.renormalizes = true;
  experts.gate = "w1";
  experts.up = "w3";
  experts.down = "w2";
  for (LayerSpec& layer : model.layers) {
    layer.is_sparse = true;
    layer.mlp_name = "block_sparse_moe";
  }
}

Family families::mixtral() {
  return decoder_family({.model_type = "mixtral",
                         .architecture = "MixtralForCausalLM",
                         .sizes = {32, 4096, 32, 32000, 131072},
                         .kv_heads = 8,
                         .inner = 14336,
                         .epsilon = 1e-5,
                         .rope = {.theta = 1e6},
                         .experts_keys = {"num_local_experts", "num_experts"},
                         .experts = 8,
                         .top_k = 2,
                         .read = read_mixtral});
}

}  // namespace snug
