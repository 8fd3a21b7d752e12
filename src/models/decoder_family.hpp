// What the families on the shared decoder have in common in config.json, and helpers to read the rest.
#pragma once

#include "models/decoder.hpp"
#include "models/family.hpp"

namespace snug {

struct DecoderFamily {
  const char* model_type;
  const char* architecture;  // its class in transformers

  // What its config class in transformers takes for a field that is absent.
  ModelSizes sizes;
  int64_t kv_heads = 0;  // 0: as many as heads
  int64_t inner;
  int64_t head_size = 0;  // 0: width / heads
  double epsilon = 1e-6;
  RopeRules rope;
  GateFunction gate = GateFunction::silu;
  bool tied_head = false;
  int64_t padding_id = -1;
  // The last of the fields that count the experts wins when both are there, and the first is written.
  std::array<const char*, 2> experts_keys{};
  int64_t experts = 0, top_k = 0;

  bool needs_config_json = false;  // as in Family
  // Reads the family's own fields into `model`, which has the common ones and, so far, dense layers without biases.
  void (*read)(const HfConfig& config, DecoderSpec& model);
  // Adds the family's own fields to the config.json of a model that is given by its sizes.
  void (*write)(HfConfig& config) = nullptr;
};
Family decoder_family(const DecoderFamily& family);

// A multimodal model, whose config.json has its language model's fields under `text_config`.
struct Wrapper {
  const char *model_type, *architecture;
  bool has_older_names = false;  // its files put `language_model.` first, where transformers' modules have it second
};
Family wrapped_family(const Wrapper& wrapper, const DecoderFamily& inner);

// A size that must be a multiple of kJoinMultiple.
int64_t read_width(const HfConfig& config, const char* key, int64_t fallback, int64_t most = kLargestSize);
// A number above 0. `fallback` is for an absent field, and a null is 0.
float read_factor(const HfConfig& config, const char* key, double fallback);

// Whether each layer is of `type`, and not "full_attention": by `layer_types`, or without that field `by_default`.
std::vector<bool> read_layer_types(const HfConfig& config, const DecoderSpec& model, const char* type,
                                   const std::function<bool(int64_t layer)>& by_default);

// Gives every layer the window in `sliding_window`, or `fallback` if the field is absent. A null or a 0 means none.
void read_window(const HfConfig& config, DecoderSpec& model, int64_t fallback);
// The same for the layers of the type "sliding_attention".
void read_windows(const HfConfig& config, DecoderSpec& model, int64_t fallback,
                  const std::function<bool(int64_t layer)>& by_default);
// For Qwen, where `use_sliding_window` turns a window on, from the layer `max_window_layers` on by default.
void read_qwen_windows(const HfConfig& config, DecoderSpec& model);

// Each of these reads what a family has in common with its successor.
void read_gemma(const HfConfig& config, DecoderSpec& model);
void read_granite(const HfConfig& config, DecoderSpec& model);
void read_olmo(const HfConfig& config, DecoderSpec& model);
void write_gemma(HfConfig& config);
void write_granite(HfConfig& config);

}  // namespace snug
