// Phi-3 and Phi-4: Llama with its projections stored as joined matrices, and with LongRoPE and a partial rotation.
#include "models/decoder_family.hpp"

namespace snug {

static void read_phi3(const HfConfig& config, DecoderSpec& model) {
  read_window(config, model, 0);
  model.qkv_name = "qkv_proj";
  model.gate_up_name = "gate_up_proj";
}

Family families::phi3() {
  return decoder_family({.model_type = "phi3",
                         .architecture = "Phi3ForCausalLM",
                         .sizes = {32, 3072, 32, 32064, 4096},
                         .inner = 8192,
                         .epsilon = 1e-5,
                         .rope = {.may_be_partial = true, .long_rope_context = 4096},
                         .padding_id = 32000,
                         .needs_config_json = true,  // for the window
                         .read = read_phi3});
}

}  // namespace snug
