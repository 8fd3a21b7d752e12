#include <unistd.h>

#include <cstdio>
#include <iostream>

#include "cli/commands.hpp"

namespace snug {
namespace {

// The next line that is not blank.
std::optional<std::string> read_message() {
  const bool is_typed = isatty(STDIN_FILENO) != 0;
  for (std::string line;;) {
    if (is_typed) std::fputs("> ", stderr);
    if (!std::getline(std::cin, line)) break;
    if (line.ends_with('\r')) line.pop_back();
    if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
    if (line.find_first_not_of(" \t") != std::string::npos) return line;
  }
  if (is_typed) std::fputs("\n", stderr);
  return std::nullopt;
}

void write_text(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  flush_results();
}

}  // namespace

void sample_command(const World& world, const SampleRequest& request) {
  if (world.is_first()) sample(request, {read_message, write_text});
}

}  // namespace snug
