// The templates that data.chat_template names: "chatml" and "llama3".
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/tokenizer/tokenizer.hpp"

namespace snug {

// Empty for any other name. Where the vocab lacks the token that ends a turn, a reply ends with the end of text.
std::optional<std::string> builtin_template(std::string_view name, const Tokenizer& tokenizer);

}  // namespace snug
