// Granite 4, in its models that have neither Mamba layers nor experts. Those are Granite 3 under other names.
#include <algorithm>

#include "models/decoder_family.hpp"

namespace snug {

static void read_granite4(const HfConfig& config, DecoderSpec& model) {
  const char* types_key = config.has("layers_block_type") ? "layers_block_type" : "layer_types";
  const Json types = config.list(types_key);
  const auto is_attention = [](const Json& type) { return type == "attention" || type == "full_attention"; };
  if (types.size() != model.layers.size() || !std::all_of(types.begin(), types.end(), is_attention))
    config.refuse(
        types_key,
        "snug has no Mamba layers, so each layer must be \"attention\". Take a model without \"-h-\" in its name");
  if (config.number("num_local_experts", 8) > 0)
    config.refuse("num_local_experts", "snug has no experts for this family");
  read_granite(config, model);
  model.gate_up_name = "input_linear";
  model.down_name = "output_linear";
  for (LayerSpec& layer : model.layers) {
    layer.has_rope = config.text("position_embedding_type", "") == "rope";
    layer.inner = read_width(config, "shared_intermediate_size", 1024);
    layer.mlp_name = "shared_mlp";
  }
}

static void write_granite4(HfConfig& config) {
  write_granite(config);
  config.copy("intermediate_size", "shared_intermediate_size");
  config.set("layer_types", std::vector<std::string>(config.size("num_hidden_layers", 1, kLargestSize), "attention"));
  config.set("num_local_experts", 0);
  config.set("position_embedding_type", "rope");
  config.set("mamba_n_heads", 1);  // transformers checks that they divide the width, though no layer has them
}

Family families::granitemoehybrid() {
  return decoder_family({.model_type = "granitemoehybrid",
                         .architecture = "GraniteMoeHybridForCausalLM",
                         .sizes = {32, 4096, 32, 32000, 2048},
                         .inner = 11008,
                         .needs_config_json = true,  // for the factors
                         .read = read_granite4,
                         .write = write_granite4});
}

}  // namespace snug
