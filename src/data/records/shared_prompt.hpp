// Finds the prompt of a pair whose two sides each spell it out.
#pragma once

#include "data/records/rows.hpp"

namespace snug {

// The prompt is what both texts begin with, up to the last whole word. It is empty if they share no beginning.
Preference split_off_prompt(const std::string& chosen, const std::string& rejected);

// Takes the loss off the messages that both begin with. It is bad input if they first differ in anything but a reply.
Preference mask_prompt(Conversation chosen, Conversation rejected);

}  // namespace snug
