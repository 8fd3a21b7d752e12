// Runs a chat template on a conversation, with the variables that `apply_chat_template` gives it.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "data/chat/jinja/template.hpp"

namespace snug {

struct Conversation;

// The names under which a reply holds its reasoning, in the order in which `transformers` looks for them.
inline constexpr const char* kReasoningKeys[] = {"reasoning_content", "thinking", "reasoning"};

// Threads may share one.
class Renderer {
 public:
  // `name` is for messages: "the chat template of acme/chatty".
  Renderer(std::string_view source, std::string name, std::map<std::string, std::string> special_tokens,
           const jinja::Limits& limits = {});

  const std::string& name() const { return name_; }

  // The label of each span is the index of a message.
  jinja::Rendering whole(const Conversation& conversation) const;
  jinja::Rendering first_messages(const Conversation& conversation, size_t count, bool adds_generation_prompt) const;

 private:
  std::string name_;
  jinja::Template template_;
  std::map<std::string, std::string> special_tokens_;
  jinja::Limits limits_;
};

}  // namespace snug
