#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "generation/sampler.hpp"

namespace snug {

struct SampleRequest {
  std::string model;  // a folder or a hub id
  std::string prompt;
  bool chat = false;
  int64_t tokens = 256;  // the most that are added
  SamplerSettings sampler;
};

// Gives `write` the prompt and then its continuation, or a chat's reply alone, as it comes and in whole characters.
void sample(const SampleRequest& request, const std::function<void(std::string_view)>& write);

}  // namespace snug
