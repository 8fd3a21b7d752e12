// Qwen3-MoE: Qwen3 with experts in some or all of its layers.
#include <algorithm>

#include "models/decoder_family.hpp"

namespace snug {

static void read_qwen3_moe(const HfConfig& config, DecoderSpec& model) {
  if (config.flag("use_sliding_window", false)) read_window(config, model, 4096);
  ExpertOptions& experts = model.experts.value();
  experts.inner = read_width(config, "moe_intermediate_size", 768);
  experts.renormalizes = config.flag("norm_topk_prob", false);
  const int64_t step = config.size("decoder_sparse_step", 1, kLargestSize);
  const Json dense = config.list("mlp_only_layers");
  if (!std::all_of(dense.begin(), dense.end(), [](const Json& layer) { return layer.is_number_integer(); })) {
    config.refuse("mlp_only_layers", "it must be a list of layers' numbers");
  }
  for (int64_t index = 0; index < model.sizes.layers; ++index) {
    LayerSpec& layer = model.layers[index];
    layer.qkv_bias = layer.out_bias = config.flag("attention_bias", false);
    layer.head_norms = HeadNorms::each;
    layer.is_sparse = (index + 1) % step == 0 && std::find(dense.begin(), dense.end(), index) == dense.end();
  }
}

Family families::qwen3_moe() {
  return decoder_family({.model_type = "qwen3_moe",
                         .architecture = "Qwen3MoeForCausalLM",
                         .sizes = {24, 2048, 32, 151936, 32768},
                         .kv_heads = 4,
                         .inner = 6144,
                         .experts_keys = {"num_experts", "num_local_experts"},
                         .experts = 128,
                         .top_k = 8,
                         .needs_config_json = true,  // head_dim is seldom width / heads
                         .read = read_qwen3_moe,
                         .write = [](HfConfig& config) { config.copy("intermediate_size", "moe_intermediate_size"); }});
}

}  // namespace snug
