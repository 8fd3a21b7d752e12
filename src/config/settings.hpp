// Matches the user's assignments to the options that the sections declare.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/files.hpp"
#include "config/kinds.hpp"

namespace snug {

struct Option {
  std::string key;      // "model.layers"
  std::string accepts;  // "an integer from 1 to 4,096"
  std::string help;
  std::string default_value;  // as TOML; empty where there is none
  std::string value;          // likewise
};

// One key of the file, one --set or one --unset.
struct Assignment {
  std::string key;
  std::string origin;  // "run.toml:7: model.heads = 5" or "--set model.heads=5"
  Given given;
  bool unsets = false;  // the key then counts as not given
};

class Settings {
 public:
  Settings() = default;
  // Of two assignments to one key, the later holds.
  Settings(fs::path file, std::vector<Assignment> assignments)
      : file_(std::move(file)), assignments_(std::move(assignments)) {}

  const fs::path& file() const { return file_; }
  const std::vector<Option>& options() const { return options_; }

  bool is_given(std::string_view key) const { return find(key) != nullptr; }
  std::string blame(std::string_view key) const;
  // Both keys must be given.
  bool is_given_before(std::string_view key, std::string_view other) const { return find(key) < find(other); }

  // For an option whose default depends on the model. `value` is TOML.
  void set_default(std::string_view key, std::string value);

  // Records an option and returns its value.
  template <class Kind>
  typename Kind::Type declare(std::string key, const Kind& kind, typename Kind::Type value, std::string_view help) {
    Option option{std::move(key), kind.describe(), std::string(help), kind.print(value)};
    if (const Assignment* const assignment = find(option.key)) {
      auto parsed = kind.parse(assignment->given);
      if (!parsed) refuse(*assignment, option);
      value = std::move(*parsed);
    }
    option.value = kind.print(value);
    options_.push_back(std::move(option));
    return value;
  }

 private:
  const Assignment* last_for(std::string_view key) const;
  // The same, unless that is an --unset.
  const Assignment* find(std::string_view key) const;
  [[noreturn]] static void refuse(const Assignment& assignment, const Option& option);

  fs::path file_ = "NAME.toml";
  std::vector<Assignment> assignments_;
  std::vector<Option> options_;
};

// The base of a section's struct. Its members' initialisers call these functions, so that constructing the struct
// declares, parses and checks its options.
class Section {
 public:
  Section(std::shared_ptr<Settings> settings, std::string_view name)
      : settings_(std::move(settings)), prefix_(std::string(name) + ".") {}

 protected:
  template <class Kind>
  typename Kind::Type option(const char* name, const Kind& kind, typename Kind::Type fallback, const char* help) {
    return settings_->declare(prefix_ + name, kind, std::move(fallback), help);
  }
  // An option without a default.
  template <class Kind>
  std::optional<typename Kind::Type> optional(const char* name, const Kind& kind, const char* help) {
    return option(name, kind::Maybe<Kind>{kind, false}, std::nullopt, help);
  }
  // An option whose default is "auto".
  template <class Kind>
  std::optional<typename Kind::Type> automatic(const char* name, const Kind& kind, const char* help) {
    return option(name, kind::Maybe<Kind>{kind, true}, std::nullopt, help);
  }

  fs::path config_name() const { return settings_->file().stem(); }

 private:
  std::shared_ptr<Settings> settings_;
  std::string prefix_;
};

// The options that have a value, as a TOML document. Its paths are relative to the working directory.
std::string format_settings(const std::vector<Option>& options);
// A Markdown table for each section.
std::string format_reference(const std::vector<Option>& options);

}  // namespace snug
