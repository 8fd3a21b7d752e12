// Python's str on UTF-8: lengths, slices and case conversion work on code points.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "data/chat/jinja/value.hpp"

namespace snug::jinja {

inline constexpr size_t kNowhere = std::string_view::npos;

bool is_utf8(std::string_view text);
// Removes the first character of a text that is not empty, and returns it.
std::string_view take_character(std::string_view& text);
char32_t code_of(std::string_view character);
std::string utf8_of(char32_t code);
int64_t count_characters(std::string_view text);
// Where the character of this index begins; the size of the text if it has no more.
size_t offset_of_character(std::string_view text, int64_t index);

bool is_space(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);

// As string_view::find, but in linear time for any part.
size_t find_part(std::string_view text, std::string_view part, size_t from = 0);

// Without `characters`, they strip white space.
std::string_view strip_left(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view strip_right(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view strip(std::string_view text, std::optional<std::string_view> characters = {});

enum class Case { lower, upper, capitalized, title };
Value with_case(Arena& arena, std::string_view text, Case wanted);

// A negative count means all.
Value replace(Arena& arena, std::string_view text, std::string_view old, std::string_view with, int64_t count);
Items split_lines(Arena& arena, std::string_view text, bool keeps_ends);

}  // namespace snug::jinja
