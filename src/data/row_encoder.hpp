#pragma once

#include <optional>

#include "data/chat/chat_template.hpp"
#include "data/records/rows.hpp"

namespace snug {

// Gives a row's ids, and says which have loss.
class RowEncoder {
 public:
  // Rows of ids need no tokenizer, so it may be null.
  RowEncoder(const Config& config, const Tokenizer* tokenizer) : config_(config), tokenizer_(tokenizer) {}

  // Call it for each row before encode(), on one thread. It refuses a row that needs what the model lacks.
  void prepare_for(const Row& row, const std::string& place);
  // Threads may share this. Errors begin with `place`.
  MaskedIds encode(const Row& row, const std::string& place) const;

 private:
  const Config& config_;
  const Tokenizer* tokenizer_;
  std::optional<ChatTemplate> chat_;
};

// No template is applied: the tokenizer's first id if it has one, the prompt, and with loss the completion and the end
// of text. The prompt is encoded by itself, as it is for sampling.
MaskedIds encode_completion(const Completion& row, const Tokenizer& tokenizer);

// `what` is text, such as "book.txt".
const Tokenizer& require_tokenizer(const Config& config, const Tokenizer* tokenizer, const std::string& what);

}  // namespace snug
