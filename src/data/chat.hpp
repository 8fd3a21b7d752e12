// Conversations as ids, the way a model's chat template writes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "data/chat_style.hpp"
#include "data/json_rows.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace snug {

struct MaskedIds {
  std::vector<int32_t> ids;
  std::vector<bool> has_loss;  // for each id
};

// No template is applied: the tokenizer's first id if it has one, the prompt, and with loss the completion and the end
// of text. The prompt is encoded by itself, as it is for sampling.
MaskedIds encode_completion(const Completion& row, const Tokenizer& tokenizer);

// The ids are those of `apply_chat_template`. Threads may share one.
class ChatTemplate {
 public:
  // The `given` format (data.chat_template), or else the tokenizer's own template. It is bad input if there is neither,
  // or if snug cannot follow the latter; `model` names its owner in that message. The tokenizer must outlive this.
  ChatTemplate(const Tokenizer& tokenizer, std::optional<ChatFormat> given, const std::string& model);
  ChatTemplate(const Config& config, const Tokenizer& tokenizer);

  // The loss is on the replies that have it, and on the id that ends each.
  MaskedIds encode(const Conversation& messages) const;
  // Ends where the next reply begins. For one question: prompt({{"user", text}}).
  std::vector<int32_t> prompt(const Conversation& messages) const;
  // The template's end of a turn, or the end of text where the vocab lacks that. Sampling stops on it.
  int32_t end_of_reply() const { return end_of_reply_; }

  // A chat_template.jinja with which `transformers` gives the same ids, for a model that was given its format.
  std::string jinja() const;

 private:
  MaskedIds write(const Conversation& messages, bool opens_reply) const;

  const Tokenizer& tokenizer_;
  ChatStyle style_;
  int32_t end_of_reply_;
};

}  // namespace snug
