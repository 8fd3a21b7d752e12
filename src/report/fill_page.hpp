#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace snug {

// Puts `data` in place of {{data}} in a page's script element. No text in it can become markup.
std::string fill_page(std::string_view source, const nlohmann::ordered_json& data);

}  // namespace snug
