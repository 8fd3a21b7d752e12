#include "data/chat/jinja/builtins.hpp"

namespace snug::jinja {

void Call::match(std::span<const std::string_view> names, std::span<Argument> arguments) const {
  if (positional.size() > names.size()) {
    bad_input("a call has {} arguments, where snug takes {}", positional.size(), names.size());
  }
  std::copy(positional.begin(), positional.end(), arguments.begin());
  for (size_t at = 0; at < named.size(); at += 2) {
    arena.spend(names.size());
    const size_t index = std::find(names.begin(), names.end(), named[at].text()) - names.begin();
    if (index == names.size() || arguments[index]) bad_input("a call cannot take the argument '{}'", named[at].text());
    arguments[index] = named[at + 1];
  }
}

const Value& required(const Argument& argument) {
  if (!argument) bad_input("a call lacks an argument");
  return *argument;
}

}  // namespace snug::jinja
