// Qwen3.5: three layers in four have Gated DeltaNet. The others have Qwen3's attention, with a gate on its output and
// RoPE on a quarter of each head.
#include <fmt/format.h>

#include <algorithm>

#include "base/units.hpp"
#include "models/decoder_family.hpp"

namespace snug {

static void read_delta_net(const HfConfig& config, DecoderSpec& model) {
  constexpr int64_t kMostHeads = 4096;
  const DeltaHeads heads{.key_heads = config.size("linear_num_key_heads", 16, kMostHeads),
                         .value_heads = config.size("linear_num_value_heads", 32, kMostHeads),
                         .key_size = read_width(config, "linear_key_head_dim", 128, kLargestDeltaHead),
                         .value_size = read_width(config, "linear_value_head_dim", 128, kLargestDeltaHead)};
  if (heads.value_heads % heads.key_heads != 0)
    config.refuse("linear_num_key_heads", fmt::format("they must divide the {} value heads", heads.value_heads));
  model.delta_heads = heads;
  model.conv_taps = config.size("linear_conv_kernel_dim", 4, kMostConvTaps);
}

static void read_qwen3_5(const HfConfig& config, DecoderSpec& model) {
  read_delta_net(config, model);
  if (model.layers.front().head_size % kJoinMultiple != 0)
    config.refuse("head_dim", fmt::format("snug's kernels take a multiple of {} in this family", kJoinMultiple));
  if (!config.flag("attn_output_gate", true))
    config.refuse("attn_output_gate", "transformers always gates the output in this family");
  model.norm_offset = 1;
  const int64_t period = config.size("full_attention_interval", 4, kLargestSize);
  const std::vector<bool> is_linear =
      read_layer_types(config, model, "linear_attention", [&](int64_t layer) { return (layer + 1) % period != 0; });
  for (size_t index = 0; index < model.layers.size(); ++index) {
    LayerSpec& layer = model.layers[index];
    layer.is_delta_net = is_linear[index];
    layer.qkv_bias = layer.out_bias = config.flag("attention_bias", false);
    layer.head_norms = HeadNorms::each;
    layer.gates_attention = true;
  }
}

// As wide as the model, and at least one head.
static void write_qwen3_5(HfConfig& config) {
  const int64_t width = config.size("hidden_size", 0, kLargestSize), size = std::min(width, kLargestDeltaHead);
  for (const char* key : {"linear_key_head_dim", "linear_value_head_dim"}) config.set(key, size);
  for (const char* key : {"linear_num_key_heads", "linear_num_value_heads"}) config.set(key, width / size);
}

static DecoderFamily qwen3_5_language_model() {
  return {.model_type = "qwen3_5_text",
          .architecture = "Qwen3_5ForCausalLM",
          .sizes = {32, 4096, 16, 248320, 32768},
          .kv_heads = 4,
          .inner = 12288,
          .head_size = 256,
          .rope = {.may_be_partial = true, .part = 0.25},
          .needs_config_json = true,  // for the sizes of DeltaNet
          .read = read_qwen3_5,
          .write = write_qwen3_5};
}

Family families::qwen3_5_text() { return decoder_family(qwen3_5_language_model()); }

// Every size is published with a vision tower.
Family families::qwen3_5() {
  return wrapped_family({"qwen3_5", "Qwen3_5ForConditionalGeneration"}, qwen3_5_language_model());
}

}  // namespace snug
