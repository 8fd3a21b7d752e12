// OLMo 3: OLMo 2 with a window in three layers of four. Only the others have their RoPE scaled.
#include "models/decoder_family.hpp"

namespace snug {

static void read_olmo3(const HfConfig& config, DecoderSpec& model) {
  read_olmo(config, model);
  read_windows(config, model, 4096, [](int64_t layer) { return (layer + 1) % 4 != 0; });
}

Family families::olmo3() {
  return decoder_family({.model_type = "olmo3",
                         .architecture = "Olmo3ForCausalLM",
                         .sizes = {32, 4096, 32, 50304, 2048},
                         .inner = 11008,
                         .epsilon = 1e-5,
                         .rope = {.theta = 5e5, .windowed_theta = 5e5},
                         .padding_id = 1,
                         .needs_config_json = true,  // for the window
                         .read = read_olmo3});
}

}  // namespace snug
