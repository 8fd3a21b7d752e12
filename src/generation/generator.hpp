// Runs a model forward on a text that grows, on the CPU in fp32. Its plan keeps a KV cache, so a new token costs one
// pass over the weights.
#pragma once

#include <span>
#include <vector>

#include "models/model.hpp"
#include "weights/model_state.hpp"

namespace snug {

class Generator {
 public:
  struct Settings {
    int64_t capacity;  // the most tokens that the KV cache holds; at most the model's context
    int64_t chunk;     // a prompt is prefilled in chunks of this many tokens, and the rest is decoded one by one
    int threads = 1;
  };

  // Takes no memory for the weights or the cache until load().
  Generator(const Model& model, const Settings& settings);

  int64_t weight_bytes() const;
  // The cache and the activations.
  int64_t working_bytes() const { return plan_.device_bytes() + plan_.host_bytes() - weight_bytes(); }

  void load(const WeightSource& source);

  // Appends one or more tokens to the text, and returns the next token's logits, which are valid until the next call.
  std::span<const float> append(std::span<const int32_t> tokens);

 private:
  Settings settings_;
  World world_;
  std::unique_ptr<Device> device_;
  Plan plan_;
  std::optional<Executor> executor_;
  int64_t position_ = 0;
  std::vector<float> logits_;
  float soft_cap_;
};

}  // namespace snug
