// The templates that data.chat_template names: "chatml" and "llama3".
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/tokenizer/tokenizer.hpp"

namespace snug {

// Empty for any other name. If the vocab lacks the end-of-turn token, a reply ends with the end-of-text token.
std::optional<std::string> builtin_template(std::string_view name, const Tokenizer& tokenizer);

}  // namespace snug
