#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace snug {

// Changes only ASCII letters.
std::string lower_case(std::string text);

// The candidate that `word` is most likely a misspelling or a longer form of, if any is near enough.
std::optional<std::string> nearest_word(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace snug
