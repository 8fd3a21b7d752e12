#include "generation/sample_text.hpp"

#include <bit>
#include <utility>

namespace snug {
namespace {

constexpr std::string_view kReplacement = "\xef\xbf\xbd";

// The narrower ranges of a second byte keep out overlong forms, surrogates, and codes past U+10FFFF.
bool continues(std::string_view start, unsigned char byte) {
  const char lead = start.size() == 1 ? start.front() : '\0';
  const int lowest = lead == '\xe0' ? 0xa0 : lead == '\xf0' ? 0x90 : 0x80;
  const int highest = lead == '\xed' ? 0x9f : lead == '\xf4' ? 0x8f : 0xbf;
  return byte >= lowest && byte <= highest;
}

}  // namespace

std::string Utf8Stream::push(std::string_view bytes) {
  std::string text;
  for (const char letter : bytes) {
    const auto byte = static_cast<unsigned char>(letter);
    if (!held_.empty() && continues(held_, byte)) {
      held_ += letter;
      if (std::ssize(held_) == std::countl_one(static_cast<unsigned char>(held_.front()))) {
        text += std::exchange(held_, {});
      }
      continue;
    }
    text += finish();
    if (byte < 0x80) {
      text += letter;
    } else if (byte >= 0xc2 && byte <= 0xf4) {
      held_ = letter;
    } else {
      text += kReplacement;
    }
  }
  return text;
}

std::string Utf8Stream::finish() { return std::string(std::exchange(held_, {}).empty() ? "" : kReplacement); }

}  // namespace snug
