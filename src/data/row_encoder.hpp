#pragma once

#include <optional>

#include "data/chat/chat_template.hpp"
#include "data/records/rows.hpp"

namespace snug {

// Tokenizes a row and builds its loss mask.
class RowEncoder {
 public:
  // Rows of ids need no tokenizer, so it may be null.
  RowEncoder(const Config& config, const Tokenizer* tokenizer) : config_(config), tokenizer_(tokenizer) {}

  // Neither call takes a Preference, but each of its sides_of().
  // Call it for each row before encode(), on one thread. It rejects a row that needs a missing tokenizer or chat
  // template.
  void prepare_for(const Row& row, const std::string& place);
  // Threads may share this. Errors begin with `place`.
  MaskedIds encode(const Row& row, const std::string& place) const;

 private:
  const Config& config_;
  const Tokenizer* tokenizer_;
  std::optional<ChatTemplate> chat_;
};

// Encodes BOS (if the tokenizer has one), the prompt, the completion and the end-of-text token, without a template.
// Only the last two have loss. The prompt is encoded by itself, as it is for sampling.
MaskedIds encode_completion(const Completion& row, const Tokenizer& tokenizer);

// `what` names the text that needs the tokenizer, such as "book.txt".
const Tokenizer& require_tokenizer(const Config& config, const Tokenizer* tokenizer, const std::string& what);

}  // namespace snug
