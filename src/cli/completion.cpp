#include "cli/completion.hpp"

#include <fmt/format.h>

#include <CLI/App.hpp>

#include "completion_scripts.hpp"
#include "config/config.hpp"
#include "models/family.hpp"

namespace snug {
namespace {

constexpr const char* kFiles = ":files\n";

bool mentions(std::string_view text, std::string_view word) { return text.find(word) != std::string_view::npos; }

// The lines of the candidates that continue what was typed.
struct Offers {
  std::string typed;
  std::string lines;

  void add(const std::string& word, std::string_view help = "") {
    if (word.starts_with(typed)) lines += fmt::format("{}\t{}\n", word, help);
  }
};

// The values that an option's description names, without its examples.
std::vector<std::string> named_values(const Option& option) {
  if (option.key == "model.family") return family_names();
  if (option.accepts == kind::Boolean{}.describe()) return {"true", "false"};
  const std::vector<std::string> pieces =
      CLI::detail::split(option.accepts.substr(0, option.accepts.find("such as")), '"');
  std::vector<std::string> quoted;
  for (size_t at = 1; at < pieces.size(); at += 2) quoted.push_back(pieces[at]);
  return quoted;
}

std::string complete_setting(Offers offers, const std::string& before) {
  const Config defaults;
  for (const Option& option : defaults.options()) {
    const std::string assignment = before + option.key + "=";
    if (!offers.typed.starts_with(assignment)) {
      offers.add(assignment, option.help);
    } else if (mentions(option.accepts, "folder") || mentions(option.accepts, "path")) {
      return kFiles;
    } else {
      for (const std::string& value : named_values(option)) offers.add(assignment + value);
    }
  }
  return offers.lines;
}

std::string complete_key(Offers offers, const std::string& before) {
  const Config defaults;
  for (const Option& option : defaults.options()) offers.add(before + option.key, option.help);
  return offers.lines;
}

// `before` is the "--flag=" that the value follows in its word, if any.
std::string complete_value(const CLI::Option& option, Offers offers, const std::string& before = "") {
  const std::string type = option.get_type_name();  // with a choice, "TEXT:{one,other}"
  if (type == "KEY=VALUE") return complete_setting(offers, before);
  if (type == "KEY") return complete_key(offers, before);
  if (const size_t brace = type.find('{'); brace != std::string::npos) {
    for (const std::string& choice : CLI::detail::split(type.substr(brace + 1, type.size() - brace - 2), ',')) {
      offers.add(before + choice);
    }
    return offers.lines;
  }
  return option.get_positional() || type == "FILE" || type == "DIR" || type == "NAME" ? kFiles : "";
}

// Nothing, unless the word is a flag that takes a value.
const CLI::Option* flag_with_value(const CLI::App& command, const std::string& word) {
  const CLI::Option* option = word.starts_with("--") ? command.get_option_no_throw(word) : nullptr;
  return option != nullptr && option->get_items_expected_min() > 0 ? option : nullptr;
}

std::string complete_flag(const CLI::App& command, Offers offers) {
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) offers.add("--" + name, option->get_description());
  }
  return offers.lines;
}

// The first word names the command.
std::string complete_argument(const CLI::App& command, const std::vector<std::string>& words) {
  const Offers offers{words.back()};
  int given = 0;
  for (size_t at = 1; at + 1 < words.size(); ++at) {
    if (const CLI::Option* flag = flag_with_value(command, words[at])) {
      if (++at + 1 == words.size()) return complete_value(*flag, offers);
    } else if (!words[at].starts_with('-')) {
      ++given;
    }
  }
  const size_t equals = offers.typed.find('=');
  if (const CLI::Option* flag = flag_with_value(command, offers.typed.substr(0, equals));
      flag != nullptr && equals != std::string::npos) {
    return complete_value(*flag, offers, offers.typed.substr(0, equals + 1));
  }
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_positional() && given < option->get_items_expected_max() && !offers.typed.starts_with('-')) {
      return complete_value(*option, offers);
    }
  }
  return complete_flag(command, offers);
}

}  // namespace

std::string_view completion_script(std::string_view shell) {
  return shell == "bash" ? kBashCompletion : shell == "zsh" ? kZshCompletion : kFishCompletion;
}

std::string list_completions(const CLI::App& app, const std::vector<std::string>& words) {
  if (words.empty()) return "";
  Offers offers{words.front()};
  if (words.size() == 1 && offers.typed.starts_with('-')) return complete_flag(app, offers);
  for (const CLI::App* command : app.get_subcommands({})) {
    if (words.size() == 1) {
      offers.add(command->get_name(), command->get_description());
    } else if (command->get_name() == words.front()) {
      return complete_argument(*command, words);
    }
  }
  return offers.lines;
}

}  // namespace snug
