// OLMo 2: the norms come after attention and the MLP, and one more spans all queries of a token, and one all its keys.
#include "models/decoder_family.hpp"

namespace snug {

void read_olmo(const HfConfig& config, DecoderSpec& model) {
  model.norms = NormPlaces::after;
  for (LayerSpec& layer : model.layers) {
    layer.qkv_bias = layer.out_bias = config.flag("attention_bias", false);
    layer.head_norms = HeadNorms::all;
  }
}

Family families::olmo2() {
  return decoder_family({.model_type = "olmo2",
                         .architecture = "Olmo2ForCausalLM",
                         .sizes = {32, 4096, 32, 50304, 2048},
                         .inner = 11008,
                         .epsilon = 1e-5,
                         .padding_id = 1,
                         .read = read_olmo});
}

}  // namespace snug
