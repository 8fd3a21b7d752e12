// Runs a model forward on a text that grows, on the CPU in fp32. It keeps every attention's keys and values, so a new
// token costs one pass over the weights.
#pragma once

#include <span>
#include <vector>

#include "models/model.hpp"
#include "runtime/device.hpp"
#include "weights/model_state.hpp"

namespace snug {

class Generator {
 public:
  struct Settings {
    int64_t capacity;     // the tokens that the text can come to have; at most the model's context
    int64_t chunk = 256;  // the most tokens in one pass
    int threads = 1;
  };

  // Takes no memory for the weights or the cache until load().
  Generator(const Model& model, const Settings& settings);

  int64_t weight_bytes() const { return weight_bytes_; }
  // The cache and the activations.
  int64_t working_bytes() const { return total_bytes_ - weight_bytes_; }

  void load(const ModelState::WeightSource& source);

  // Adds one token or more to the text, and returns the logits of the one to follow. They last until the next call.
  std::span<const float> append(std::span<const int32_t> tokens);

 private:
  void record(int64_t length);
  void lay_out();
  Span scratch(int64_t bytes);
  void run_stages(std::span<const int32_t> tokens);
  void project_last_row();

  const Model& model_;
  Settings settings_;
  std::unique_ptr<Device> device_;
  Graph graph_;  // for `length_` new tokens
  int64_t length_ = 0;
  int64_t position_ = 0;

  std::vector<std::optional<int64_t>> offsets_;  // in memory_, of each storage that the forward pass uses
  int64_t cache_offset_ = 0, weight_bytes_ = 0, total_bytes_ = 0;
  Memory memory_, scratch_;
  int64_t scratch_bytes_ = 0;
  std::vector<std::byte*> buffers_;
  std::vector<float> logits_;
};

}  // namespace snug
