// Sees to it that every field of a conversation reaches the text.
#pragma once

#include <optional>

#include "data/chat/conversation.hpp"
#include "data/chat/renderer.hpp"

namespace snug {

// Empty if the template takes the conversation as it is. Otherwise it is the conversation with the fewest of these
// changes: text parts joined, absent content empty, the arguments of tool calls parsed, `developer` as `system`.
// It is bad input if the template fails or leaves out a field even so.
//
// A template that `writes_reasoning` may leave out that of replies before the last, as it does when the model is used.
std::optional<Conversation> fit_to_template(const Renderer& renderer, const Conversation& conversation,
                                            bool writes_reasoning);

}  // namespace snug
