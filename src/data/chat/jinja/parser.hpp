#pragma once

#include <memory>
#include <string_view>

#include "data/chat/jinja/syntax.hpp"

namespace snug::jinja {

// A syntax error is bad input, and its message starts with the line number.
std::unique_ptr<Tree> parse(std::string_view source);

}  // namespace snug::jinja
