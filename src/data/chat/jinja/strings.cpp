#include "data/chat/jinja/strings.hpp"

#include <utf8proc.h>

#include <algorithm>

namespace snug::jinja {
namespace {

bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

// The length of the first character, which is negative if it is not UTF-8.
int64_t decode(std::string_view text, int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
}

utf8proc_category_t category_of(char32_t code) { return utf8proc_category(static_cast<int32_t>(code)); }

bool has_case(char32_t code) {
  return category_of(code) >= UTF8PROC_CATEGORY_LU && category_of(code) <= UTF8PROC_CATEGORY_LT;
}

bool is_stripped(std::string_view character, std::optional<std::string_view> characters) {
  return characters ? find_part(*characters, character) != kNowhere : is_space(code_of(character));
}

void append_lower(Text& text, char32_t code, bool ends_word) {
  if (code == U'İ') {
    text += "i\u0307";
  } else {
    text += utf8_of(code == U'Σ' && ends_word ? U'ς' : utf8proc_tolower(static_cast<int32_t>(code)));
  }
}

// A lowercase letter that case-folds to several letters, such as ß, becomes that many uppercase letters.
void append_upper(Text& text, char32_t code, bool only_first) {
  int32_t letters[4] = {static_cast<int32_t>(code)};
  int64_t count = 1;
  if (category_of(code) == UTF8PROC_CATEGORY_LL) {
    count = std::clamp<int64_t>(utf8proc_decompose_char(letters[0], letters, 4, UTF8PROC_CASEFOLD, nullptr), 1, 4);
  }
  if (count == 1) letters[0] = static_cast<int32_t>(code);
  for (int64_t at = 0; at < count; ++at) {
    text += utf8_of(!only_first ? utf8proc_toupper(letters[at])
                    : at == 0   ? utf8proc_totitle(letters[at])
                                : letters[at]);
  }
}

bool ends_line(char32_t code) {
  return std::u32string_view(U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029").find(code) != kNowhere;
}

}  // namespace

bool is_utf8(std::string_view text) {
  for (int32_t code = 0; !text.empty();) {
    const int64_t length = decode(text, code);
    if (length <= 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string_view take_character(std::string_view& text) {
  size_t length = 1;
  while (length < text.size() && continues_character(text[length])) ++length;
  const std::string_view character = text.substr(0, length);
  text.remove_prefix(length);
  return character;
}

char32_t code_of(std::string_view character) {
  int32_t code = 0;
  return decode(character, code) > 0 ? code : U'\ufffd';
}

std::string utf8_of(char32_t code) {
  uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(static_cast<int32_t>(code), bytes)};
}

int64_t count_characters(std::string_view text) {
  return std::ssize(text) - std::count_if(text.begin(), text.end(), continues_character);
}

size_t offset_of_character(std::string_view text, int64_t index) {
  std::string_view rest = text;
  for (; index > 0 && !rest.empty(); --index) take_character(rest);
  return text.size() - rest.size();
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
  return ends_line(code) || category_of(code) == UTF8PROC_CATEGORY_ZS;
}

bool is_printable(char32_t code) {
  return code == ' ' || (category_of(code) != UTF8PROC_CATEGORY_CN && category_of(code) < UTF8PROC_CATEGORY_ZS);
}

bool is_letter(char32_t code) {
  return category_of(code) >= UTF8PROC_CATEGORY_LU && category_of(code) <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(char32_t code) { return category_of(code) == UTF8PROC_CATEGORY_ND; }

size_t find_part(std::string_view text, std::string_view part, size_t from) {
  if (from > text.size() || part.size() > text.size() - from) return kNowhere;
  if (part.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? kNowhere : static_cast<const char*>(found) - text.data();
}

std::string_view strip_left(std::string_view text, std::optional<std::string_view> characters) {
  for (std::string_view rest = text; !rest.empty() && is_stripped(take_character(rest), characters);) text = rest;
  return text;
}

std::string_view strip_right(std::string_view text, std::optional<std::string_view> characters) {
  while (!text.empty()) {
    size_t last = text.size() - 1;
    while (last > 0 && continues_character(text[last])) --last;
    if (!is_stripped(text.substr(last), characters)) break;
    text = text.substr(0, last);
  }
  return text;
}

std::string_view strip(std::string_view text, std::optional<std::string_view> characters) {
  return strip_left(strip_right(text, characters), characters);
}

Value with_case(Arena& arena, std::string_view text, Case wanted) {
  arena.spend(text.size());
  Text result(&arena);
  for (bool in_word = false; !text.empty();) {
    const char32_t code = code_of(take_character(text));
    if (wanted == Case::upper || (wanted == Case::title && !in_word) ||
        (wanted == Case::capitalized && result.empty())) {
      append_upper(result, code, wanted != Case::upper);
    } else {
      append_lower(result, code, in_word && (text.empty() || !has_case(code_of(text))));
    }
    in_word = has_case(code);
  }
  return keep(std::move(result));
}

Value replace(Arena& arena, std::string_view text, std::string_view old, std::string_view with, int64_t count) {
  arena.spend_on_bytes(text.size());
  Text result(&arena);
  for (size_t at = 0; count != 0 && (at = find_part(text, old)) != kNowhere; count -= count > 0 ? 1 : 0) {
    arena.spend(1);
    result.append(text.substr(0, at)).append(with);
    text.remove_prefix(at + old.size());
    if (!old.empty()) continue;
    if (text.empty()) break;
    result += take_character(text);
  }
  return keep(std::move(result.append(text)));
}

Items split_lines(Arena& arena, std::string_view text, bool keeps_ends) {
  arena.spend(text.size());
  Items lines(&arena);
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length = text.size() - rest.size();
    if (rest.starts_with("\r\n")) rest.remove_prefix(1);
    if (!ends_line(code_of(take_character(rest)))) continue;
    lines.push_back(string(text.substr(0, keeps_ends ? text.size() - rest.size() : length)));
    text = rest;
  }
  if (!text.empty()) lines.push_back(string(text));
  return lines;
}

}  // namespace snug::jinja
