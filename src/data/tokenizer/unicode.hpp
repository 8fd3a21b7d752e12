// Unicode as `tokenizers` sees it. All text is valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace snug {

bool is_white_space(char32_t code);
bool is_letter_or_number(char32_t code);
// With ASCII's symbols, spaces and control characters.
bool is_punctuation(char32_t code);

std::string to_nfc(std::string_view text);
// True only if NFC leaves both characters as they are, whatever surrounds them. `after` must be punctuation.
bool nfc_keeps_apart(char32_t before, char32_t after);

}  // namespace snug
