// Mistral: Llama without biases, and in 7B v0.1 with a sliding window.
#include "models/decoder_family.hpp"

namespace snug {

static void read_mistral(const HfConfig& config, DecoderSpec& model) {
  read_windows(config, model, 4096, [](int64_t) { return true; });
}

Family families::mistral() {
  return decoder_family({.model_type = "mistral",
                         .architecture = "MistralForCausalLM",
                         .sizes = {32, 4096, 32, 32000, 131072},
                         .kv_heads = 8,
                         .inner = 14336,
                         .needs_config_json = true,  // for the window, and for Mistral NeMo's head_dim
                         .read = read_mistral,
                         // If the field were left out, transformers would take a window of 4,096.
                         .write = [](HfConfig& config) { config.set("sliding_window", nullptr); }});
}

}  // namespace snug
