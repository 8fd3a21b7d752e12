// Checks that the template renders every field of a conversation.
#pragma once

#include <optional>

#include "data/chat/conversation.hpp"
#include "data/chat/renderer.hpp"

namespace snug {

// Empty if the template accepts the conversation as it is. Otherwise returns it with the fewest of these changes: join
// text parts, add an empty content, parse the arguments of tool calls, rename `developer` to `system`. It is bad input
// if the template still fails or leaves out a field.
//
// A template that `writes_reasoning` may drop the reasoning of all replies but the last, as it does at inference.
std::optional<Conversation> fit_to_template(const Renderer& renderer, const Conversation& conversation,
                                            bool writes_reasoning);

}  // namespace snug
