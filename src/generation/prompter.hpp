#pragma once

#include <set>

#include "data/chat/chat_template.hpp"
#include "job/job.hpp"

namespace snug {

// Turns what a user says into a model's ids, and knows where an answer ends.
class Prompter {
 public:
  // The job must have a tokenizer, and for a chat a template.
  Prompter(const Job& job, bool is_chat);

  // Without a chat, the last message is a text to continue. An id that the model lacks is bad input.
  std::vector<int32_t> ids_of(const std::vector<Message>& messages) const;
  // Those of the tokenizer, the template, the training data and the model's configs.
  const std::set<int64_t>& end_ids() const { return end_ids_; }

 private:
  const Tokenizer& tokenizer_;
  int64_t vocab_;
  std::optional<ChatTemplate> chat_;
  std::set<int64_t> end_ids_;
};

}  // namespace snug
