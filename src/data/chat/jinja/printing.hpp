// Values as text, as Python's str, repr, json.dumps and formats write them.
#pragma once

#include <optional>
#include <string_view>

#include "data/chat/jinja/value.hpp"

namespace snug::jinja {

std::string_view to_text(Arena& arena, const Value& value);
// With HTML's special characters as entities, unless it is markup already.
Value escape(Arena& arena, const Value& value);
Value join(Arena& arena, Values items, std::string_view separator);

struct JsonStyle {
  bool is_ascii = false, sorts_keys = false;
  std::optional<std::string_view> indent;
  std::string_view comma = ", ", colon = ": ";
};
Value to_json(Arena& arena, const Value& value, const JsonStyle& style);

// `format % arguments`, with %s, %r, %d and %%.
Value format_with_percent(Arena& arena, std::string_view format, Values arguments);
// str.format, with {}, {0} and {name}. `named` alternates names and values.
Value format_with_braces(Arena& arena, std::string_view format, Values arguments, Values named);

}  // namespace snug::jinja
