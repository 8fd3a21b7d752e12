// Conversations as ids, the way a model's chat template writes them.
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

// The ids are those of `apply_chat_template`. Threads may share one.
class ChatTemplate {
 public:
  // The `given` one (data.chat_template), or else the tokenizer's own. It is bad input if there is neither, or if it
  // cannot be run; `model` names its owner in that message. The tokenizer must outlive this.
  ChatTemplate(const Tokenizer& tokenizer, const std::optional<Location>& given, const std::string& model);
  ChatTemplate(const Config& config, const Tokenizer& tokenizer);

  // The loss is on what the model would have to generate of each reply that has it. An error does not name the row.
  MaskedIds encode(const Conversation& conversation) const;
  // A user's message, up to where the reply begins.
  std::vector<int32_t> prompt(const std::string& message) const;
  // The token that ends a plain reply, or the end of text where the vocab lacks that. Sampling stops on it.
  int32_t end_of_reply() const;

  // The chat_template.jinja with which `transformers` gives the same ids.
  std::string jinja() const { return source_; }

 private:
  const Tokenizer& tokenizer_;
  std::string source_;
  std::shared_ptr<const ReplyFinder> usual_, for_tools_;
  std::string fault_with_tools_;  // a template for tools that cannot be run matters only to rows that have tools
};

// Of all in the config and the tokenizer's files that decides a conversation's text. It needs no template to be there.
uint64_t template_fingerprint(const Config& config, const Tokenizer& tokenizer);

}  // namespace snug
