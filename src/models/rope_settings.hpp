// Rotary positions as config.json describes them. transformers 4 has `rope_theta` and `rope_scaling` for that, and
// transformers 5 `rope_parameters`.
#pragma once

#include <vector>

#include "models/hf_config.hpp"

namespace snug {

// The RoPE of one layer. Without frequencies, the layer has none.
struct Rope {
  std::vector<float> frequencies;  // in radians a position, one for each pair that is rotated
  float magnitude = 1;
  // LongRoPE takes other frequencies where a document is longer than `short_context`.
  std::vector<float> long_frequencies;
  int64_t short_context = 0;

  bool is_long(int64_t length) const { return !long_frequencies.empty() && length > short_context; }
};

// What a family's classes in transformers make of those fields.
struct RopeRules {
  double theta = 1e4;
  // Above 0: layers with a window have a RoPE of their own, which `rope_scaling` leaves alone.
  double windowed_theta = 0;
  const char* windowed_theta_key = "rope_theta";
  bool may_be_partial = false;
  double part = 1;  // of a head that is rotated
  // As in Phi-3, whose older files call it "su" or "yarn", and whose original context has this default.
  int64_t long_rope_context = 0;
};

struct Ropes {
  Rope full, windowed;
};

// Also writes the fields back in both forms: transformers 4 would take its default theta from a file that has only the
// newer one.
Ropes read_ropes(HfConfig& config, const RopeRules& rules, int64_t head_size, int64_t context);

}  // namespace snug
