#pragma once

#include <string>
#include <string_view>

namespace snug {

// Makes valid UTF-8 of tokens' bytes as they come. The start of a character is held back until the rest is there, and
// what can be no character becomes U+FFFD, as often as in `tokenizers`.
class Utf8Stream {
 public:
  std::string push(std::string_view bytes);
  // What stands for a character that was never completed.
  std::string finish();

 private:
  std::string held_;
};

}  // namespace snug
