#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace snug {

struct SamplerSettings {
  double temperature = 0.8;  // 0 takes the likeliest token
  double top_p = 1;          // draws from the smallest set of likeliest tokens that has this much probability
  int64_t seed = 1;
  int64_t top_k = 0;  // above 0: before that, keeps only this many of the likeliest, and any that tie with the last
};

// Draws tokens from logits, as `transformers` does, but with random numbers of its own.
class Sampler {
 public:
  // Settings out of range are bad input.
  explicit Sampler(const SamplerSettings& settings);

  // Nothing if a logit is not finite.
  std::optional<int32_t> draw(std::span<const float> logits);

 private:
  struct Candidate {
    double weight;
    int32_t token;
  };

  SamplerSettings settings_;
  uint64_t draws_ = 0;
  std::vector<Candidate> candidates_;
};

}  // namespace snug
