// Text as editors save it, decoded to UTF-8 with LF line ends and no byte order mark.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/files.hpp"
#include "base/units.hpp"

namespace snug {

struct Character {
  char32_t code;
  int bytes;  // 0 for bytes that encode no character
};

// Of UTF-8 text.
Character first_character(std::string_view text);
Character last_character(std::string_view text);
// The length of the longest prefix of `bytes` that is valid UTF-8.
size_t valid_utf8_bytes(std::string_view bytes);

// Decodes a UTF-8 or UTF-16 file incrementally. Invalid bytes are bad input, reported with the file and the offset.
class TextDecoder {
 public:
  static constexpr int64_t kHeadBytes = 4 * kKiB;

  // `head` is the file's first kHeadBytes, from which the encoding is detected. Every message starts with `name`.
  TextDecoder(std::string name, std::string_view head);

  // Appends the whole characters of the file's next bytes, and keeps the rest for the next call.
  void decode(std::string_view bytes, bool is_last, std::string& text);

 private:
  void append(std::string_view decoded, std::string& text);

  std::string name_;
  std::shared_ptr<void> from_utf16_;  // an iconv_t, and null for UTF-8
  std::string undecoded_;
  int64_t offset_ = 0;  // of undecoded_ in the file
  int64_t line_ = 1;
  bool holds_back_cr_ = false;  // since an LF may follow
};

// A whole file, which is refused if it is larger than `most_bytes`.
std::string read_text(const fs::path& path, int64_t most_bytes);

void append_utf8(std::string& text, char32_t code);

}  // namespace snug
