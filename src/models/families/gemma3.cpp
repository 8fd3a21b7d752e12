// Gemma 3: Gemma 2 with a norm on each head's query and key in place of the soft caps. Five layers in six have a
// window, and a RoPE of their own.
#include "models/decoder_family.hpp"

namespace snug {

static void read_gemma3(const HfConfig& config, DecoderSpec& model) {
  read_gemma(config, model);
  if (config.has("attn_logit_softcapping"))
    config.refuse("attn_logit_softcapping", "transformers does not apply it in Gemma 3. Set it to null");
  const int64_t period = config.size("sliding_window_pattern", 6, kLargestSize);
  read_windows(config, model, 4096, [&](int64_t layer) { return (layer + 1) % period != 0; });
  model.logit_cap = read_factor(config, "final_logit_softcapping", 0);
  for (LayerSpec& layer : model.layers) layer.head_norms = HeadNorms::each;
}

static DecoderFamily language_model() {
  return {.model_type = "gemma3_text",
          .architecture = "Gemma3ForCausalLM",
          .sizes = {26, 2304, 8, 262208, 131072},
          .kv_heads = 4,
          .inner = 9216,
          .head_size = 256,
          .rope = {.theta = 1e6, .windowed_theta = 1e4, .windowed_theta_key = "rope_local_base_freq"},
          .gate = GateFunction::gelu,
          .tied_head = true,
          .padding_id = 0,
          .needs_config_json = true,  // head_dim is not width / heads
          .read = read_gemma3,
          .write = write_gemma};
}

Family families::gemma3_text() { return decoder_family(language_model()); }

// From 4B on, it is published with a vision tower.
Family families::gemma3() {
  return wrapped_family(
      {.model_type = "gemma3", .architecture = "Gemma3ForConditionalGeneration", .has_older_names = true},
      language_model());
}

}  // namespace snug
