#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace snug::jinja {

struct Token {
  // A symbol is an operator, a bracket, or one of {{ }} {% %}.
  enum class Type { text, symbol, name, string, integer, real, end };

  Type type;
  std::string text;  // of a string, without its quotes and escapes
  int line;
};

// With Jinja's trim_blocks and lstrip_blocks. Comments are left out, and the last token is an `end`.
std::vector<Token> tokenize(std::string_view source);

}  // namespace snug::jinja
