// Lists of messages as data sets write them, OpenAI's way or ShareGPT's.
#pragma once

#include <string>

#include "data/chat/conversation.hpp"

namespace snug {

// `column` names the list in errors. The caller must add the row's location.
void add_messages(Record list, const std::string& column, Conversation& conversation);
void add_message(const char* role, std::string content, Conversation& conversation);

// Reads a "train", "weight" or "label" value as a boolean, such as true, 1 or "good". Empty if it is not recognized.
std::optional<bool> truth_of(const Record& value);
// Tables hold lists and objects as JSON in a string. Any other value is returned as it is, and an empty string as null.
Record from_cell(Record value, const std::string& column);

}  // namespace snug
