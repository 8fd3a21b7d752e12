#pragma once

#include <string>
#include <string_view>

namespace snug {

// Turns tokens' bytes into valid UTF-8 as they arrive. The start of a character is held back until the rest is there.
// Invalid bytes become as many U+FFFD as `tokenizers` gives.
class Utf8Stream {
 public:
  std::string push(std::string_view bytes);
  // Returns U+FFFD if a character was left incomplete, and otherwise nothing.
  std::string finish();

 private:
  std::string held_;
};

}  // namespace snug
