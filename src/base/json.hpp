// For .cpp files only: nlohmann-json is slow to compile.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace snug {

using Json = nlohmann::json;

// Invalid JSON, a value that is not an object, or very deep nesting is bad input. `what` names the text in the message.
Json parse_json_object(std::string_view text, std::string_view what);

}  // namespace snug
