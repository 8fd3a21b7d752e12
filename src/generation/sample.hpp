#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "config/settings.hpp"
#include "generation/sampler.hpp"

namespace snug {

struct SampleRequest {
  std::string model;                  // a folder or a hub id
  std::optional<std::string> prompt;  // without one, a chat is a conversation
  std::optional<std::string> system;
  bool chat = false;
  int64_t tokens = 256;  // the most that are added to each prompt
  SamplerSettings sampler;
  std::vector<Assignment> overrides;
};

struct Terminal {
  // The user's next message in a conversation, or nothing at its end.
  std::function<std::optional<std::string>()> read;
  // Gets the prompt and then its continuation, or a chat's replies alone, as they come and in whole characters.
  std::function<void(std::string_view)> write;
};

void sample(const SampleRequest& request, const Terminal& terminal);

}  // namespace snug
