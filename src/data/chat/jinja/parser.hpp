#pragma once

#include <memory>
#include <string_view>

#include "data/chat/jinja/syntax.hpp"

namespace snug::jinja {

// A fault is bad input, whose message begins with its line.
std::unique_ptr<Tree> parse(std::string_view source);

}  // namespace snug::jinja
