// Tokenizes conversations with a model's chat template.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "data/masked_ids.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace snug {

struct Conversation;
class ReplyFinder;

struct Message {
  const char* role;
  std::string content;
};

// The ids are those of `apply_chat_template`. Threads may share one.
class ChatTemplate {
 public:
  // Uses the `given` template (data.chat_template), or else the tokenizer's own. It is bad input if there is neither,
  // or if the template cannot be run; `model` names the template's owner in that message. The tokenizer must outlive
  // this.
  ChatTemplate(const Tokenizer& tokenizer, const std::optional<Location>& given, const std::string& model);
  ChatTemplate(const Config& config, const Tokenizer& tokenizer);

  // The loss mask covers the part of each trained reply that the model would have to generate. The caller must add the
  // row's location to errors.
  MaskedIds encode(const Conversation& conversation) const;
  // The ids of these messages and the generation prompt.
  std::vector<int32_t> prompt(const std::vector<Message>& messages) const;
  // The end-of-turn token of a plain reply, or the end-of-text token if the vocab has none. Sampling stops on it.
  int32_t end_of_reply() const;

  // The chat_template.jinja with which `transformers` gives the same ids.
  std::string jinja() const { return source_; }

 private:
  const Tokenizer& tokenizer_;
  std::string source_;
  std::shared_ptr<const ReplyFinder> usual_, for_tools_;
  std::string fault_with_tools_;  // a broken tool_use template is an error only for rows that have tools
};

// Hashes everything in the config and the tokenizer's files that affects the rendered text. Works without a template
// too.
uint64_t template_fingerprint(const Config& config, const Tokenizer& tokenizer);

}  // namespace snug
