#pragma once

#include <nlohmann/json.hpp>
#include <vector>

#include "data/records/record.hpp"

namespace snug {

struct Conversation {
  // Objects, as `apply_chat_template` takes them. "role" is system, developer, user, assistant, tool, ipython or
  // function. "content" is a string or a list of text parts, and may be absent beside tool calls or reasoning. Other
  // keys are as in the row, but none is null.
  Record messages = Record::array();
  std::vector<bool> has_loss;  // for each message; only the assistant's can have it
  // The template's other variables: tools, documents, and those of the row's chat_template_kwargs.
  Record variables = Record::object();
};

}  // namespace snug
