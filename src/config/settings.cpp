#include "config/settings.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace snug {
namespace {

std::string section_of(const Option& option) { return option.key.substr(0, option.key.find('.')); }
std::string name_of(const Option& option) { return option.key.substr(option.key.find('.') + 1); }

}  // namespace

const Assignment* Settings::last_for(std::string_view key) const {
  const auto last =
      std::find_if(assignments_.rbegin(), assignments_.rend(), [&](const Assignment& one) { return one.key == key; });
  return last == assignments_.rend() ? nullptr : &*last;
}

const Assignment* Settings::find(std::string_view key) const {
  const Assignment* const last = last_for(key);
  return last != nullptr && last->unsets ? nullptr : last;
}

std::string Settings::blame(std::string_view key) const {
  if (const Assignment* const assignment = find(key)) return assignment->origin;
  const auto option = std::find_if(options_.begin(), options_.end(), [&](const Option& one) { return one.key == key; });
  ensure(option != options_.end(), "only a declared option can be blamed");
  const Assignment* const unset = last_for(key);
  const std::string place = unset != nullptr ? unset->origin : file_.string();
  if (option->value.empty()) return fmt::format("{}: {}", place, key);
  return fmt::format("{}: {} = {} (the default)", place, key, option->value);
}

void Settings::set_default(std::string_view key, std::string value) {
  const auto option = std::find_if(options_.begin(), options_.end(), [&](const Option& one) { return one.key == key; });
  ensure(option != options_.end(), "only a declared option has a default");
  if (!is_given(key)) option->value = std::move(value);
}

void Settings::refuse(const Assignment& assignment, const Option& option) {
  const auto* const text = std::get_if<std::string>(&assignment.given.scalar);
  const bool is_quoted_literal =
      text != nullptr && !assignment.given.typed && !text->empty() &&
      (*text == "true" || *text == "false" || text->find_first_not_of("0123456789.e+-") == std::string::npos);
  bad_input("{}: the value must be {}.{}\n  {}: {}", assignment.origin, option.accepts,
            is_quoted_literal ? " The quotes make it a string." : "", option.key, option.help);
}

std::string format_settings(const std::vector<Option>& options) {
  std::string text;
  std::string section;
  for (const Option& option : options) {
    if (option.value.empty()) continue;
    if (section_of(option) != section) {
      section = section_of(option);
      text += fmt::format("{}[{}]\n", text.empty() ? "" : "\n", section);
    }
    text += fmt::format("{} = {}\n", name_of(option), option.value);
  }
  return text;
}

std::string format_reference(const std::vector<Option>& options) {
  std::string text;
  std::string section;
  for (const Option& option : options) {
    if (section_of(option) != section) {
      section = section_of(option);
      text += fmt::format("\n### [{}]\n\n| key | value | default | meaning |\n|---|---|---|---|\n", section);
    }
    const std::string fallback = option.default_value.empty() ? "" : "`" + option.default_value + "`";
    text += fmt::format("| `{}` | {} | {} | {} |\n", name_of(option), option.accepts, fallback, option.help);
  }
  return text;
}

}  // namespace snug
