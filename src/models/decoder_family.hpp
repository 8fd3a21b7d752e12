// What the families on the shared decoder have in common in config.json, and helpers to read the rest.
#pragma once

#include "models/decoder.hpp"
#include "models/family.hpp"

namespace snug {

inline constexpr const char* kNoWindows = "snug has no sliding-window attention";

struct DecoderFamily {
  const char* model_type;
  const char* architecture;  // its class in transformers

  // What its config class in transformers takes for a field that is absent.
  ModelSizes sizes;
  int64_t kv_heads = 0;  // 0: as many as heads
  int64_t inner;
  int64_t head_size = 0;  // 0: width / heads
  double epsilon = 1e-6, theta = 1e4;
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

// A size that must be a multiple of kJoinMultiple.
int64_t read_width(const HfConfig& config, const char* key, int64_t fallback, int64_t most = kLargestSize);
// Whether `sliding_window`, or `fallback` if the field is absent, hides any of the context. A null means no window.
bool has_short_window(const HfConfig& config, const ModelSizes& sizes, int64_t fallback);
// For a config in which `use_sliding_window` turns a window on, and `layer_types` or `max_window_layers` says where.
void refuse_windowed_layers(const HfConfig& config, const ModelSizes& sizes);

}  // namespace snug
