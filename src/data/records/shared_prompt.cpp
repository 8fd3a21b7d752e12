#include "data/records/shared_prompt.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace snug {
namespace {

// Two copies of a prompt may differ in keys such as an id. A reply's other keys, such as its tool calls, are part of
// it.
bool is_shared(const Record& chosen, const Record& rejected) {
  if (chosen.at("role") == "assistant") return chosen == rejected;
  return chosen.at("role") == rejected.at("role") &&
         chosen.value("content", Record()) == rejected.value("content", Record());
}

}  // namespace

Preference split_off_prompt(const std::string& chosen, const std::string& rejected) {
  auto end = static_cast<size_t>(std::ranges::mismatch(chosen, rejected).in1 - chosen.begin());
  // A cut inside a word would give it other tokens. What the replies share adds as much to one as to the other.
  const size_t space = std::string_view(chosen).substr(0, end).rfind(' ');
  if (space != std::string::npos && space > 0) end = space;
  const auto continues_a_character = [](char byte) { return (static_cast<uint8_t>(byte) & 0xc0) == 0x80; };
  while (end > 0 && continues_a_character(chosen[end])) --end;
  const std::string prompt = chosen.substr(0, end);
  return {Completion{prompt, chosen.substr(end)}, Completion{prompt, rejected.substr(end)}};
}

Preference mask_prompt(Conversation chosen, Conversation rejected) {
  const size_t last = std::min(chosen.messages.size(), rejected.messages.size()) - 1;
  size_t reply = 0;
  while (reply < last && is_shared(chosen.messages[reply], rejected.messages[reply])) ++reply;
  for (const auto& [name, side] : {std::pair{"chosen", &chosen}, std::pair{"rejected", &rejected}}) {
    const Record& role = side->messages[reply].at("role");
    if (role != "assistant") {
      bad_input(
          "the two sides first differ or end at message {}, where the {} one has the role {}. Give both the same "
          "prompt, and after it a reply of the assistant.",
          reply + 1, name, role.dump());
    }
    std::fill_n(side->has_loss.begin(), reply, false);
  }
  if (reply == 0) bad_input(R"(the replies have no prompt. Add a "prompt", or name its column in data.columns.)");
  return {std::move(chosen), std::move(rejected)};
}

}  // namespace snug
