#include "config/assignments.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace snug {
namespace {

constexpr int64_t kLargestConfig = 4 * kMiB;
constexpr size_t kLongestExcerpt = 120;
// toml++ limits the nesting of values, but recurses once for each part of a dotted key.
constexpr int64_t kMostKeyParts = 1000;

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::string shorten(std::string_view text) {
  size_t end = std::min({text.size(), text.find_first_of("\r\n"), kLongestExcerpt});
  while (end < text.size() && end > 0 && (text[end] & 0xc0) == 0x80) --end;
  return std::string(text.substr(0, end)) + (end < text.size() ? " ..." : "");
}

std::vector<std::string> split_lines(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

bool has_endless_key(std::string_view line) {
  int64_t dots = 0;
  for (const char letter : line) {
    dots = letter == ',' || letter == '=' ? 0 : dots + (letter == '.' ? 1 : 0);
    if (dots > kMostKeyParts) return true;
  }
  return false;
}

Given::Scalar to_scalar(const toml::node& node) {
  if (const auto* const value = node.as_boolean()) return value->get();
  if (const auto* const value = node.as_integer()) return value->get();
  if (const auto* const value = node.as_floating_point()) return value->get();
  if (const auto* const value = node.as_string()) return value->get();
  return {};
}

Given to_given(const toml::node& node) {
  Given given{.scalar = to_scalar(node)};
  if (const toml::array* const array = node.as_array()) {
    for (const toml::node& item : *array) given.list.push_back(to_scalar(item));
  }
  if (const toml::table* const table = node.as_table()) {
    given.table.emplace();
    for (const auto& [key, item] : *table) given.table->emplace(key.str(), to_scalar(item));
  }
  return given;
}

// A value as the user wrote it, up to the end of its first line.
std::string excerpt(const toml::node& node, const std::vector<std::string>& lines) {
  const toml::source_region& region = node.source();
  std::string text;
  toml::source_index column = 0;
  for (const char byte : lines.at(region.begin.line - 1)) {
    if ((byte & 0xc0) != 0x80) ++column;
    if (column >= region.begin.column && (region.end.line > region.begin.line || column < region.end.column)) {
      text += byte;
    }
  }
  return shorten(region.end.line > region.begin.line ? text + '\n' : text);
}

toml::table parse_document(const fs::path& file, const std::string& text, const std::vector<std::string>& lines) {
  if (const auto line = std::find_if(lines.begin(), lines.end(), has_endless_key); line != lines.end()) {
    bad_input("{}:{}: this key has too many parts. A key is SECTION.NAME.", file.string(), line - lines.begin() + 1);
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const size_t line = error.source().begin.line;
    bad_input(
        "{}:{}: this is not valid TOML. {}.\n  {}\n  A config has [section] lines and key = value lines, with "
        "strings in straight quotes: device = \"cpu\".",
        file.string(), line, error.description(), line - 1 < lines.size() ? shorten(lines[line - 1]) : "");
  }
}

}  // namespace

std::vector<Assignment> read_assignments(const fs::path& file) {
  const std::string text = read_text(file, kLargestConfig);
  const std::vector<std::string> lines = split_lines(text);
  std::multimap<toml::source_index, Assignment> by_line;
  const auto add = [&](const std::string& key, const toml::node& node, const std::string& shown) {
    const toml::source_index line = node.source().begin.line;
    Assignment assignment{key, fmt::format("{}:{}: {}", file.string(), line, shown), to_given(node)};
    assignment.given.folder = file.parent_path();
    by_line.emplace(line, std::move(assignment));
  };
  const auto add_value = [&](const std::string& key, const toml::node& node) {
    add(key, node, fmt::format("{} = {}", shorten(key), excerpt(node, lines)));
  };
  for (const auto& [name, node] : parse_document(file, text, lines)) {
    const std::string section(name.str());
    if (node.is_array_of_tables()) {
      bad_input("{}:{}: a section has single brackets: [{}].", file.string(), node.source().begin.line, section);
    }
    if (const toml::table* const table = node.as_table()) {
      add(section + ".", node, "[" + shorten(section) + "]");
      for (const auto& [key, value] : *table) add_value(section + "." + std::string(key.str()), value);
    } else {
      add_value(section, node);
    }
  }
  std::vector<Assignment> assignments;
  assignments.reserve(by_line.size());
  for (auto& entry : by_line) assignments.push_back(std::move(entry.second));
  return assignments;
}

Assignment parse_override(std::string_view argument) {
  const size_t equals = argument.find('=');
  const std::string_view key = trim(argument.substr(0, equals));
  if (equals == std::string_view::npos || key.empty() || key.ends_with('.')) {
    bad_input("--set {}: expected KEY=VALUE, such as --set train.steps=100.", shorten(argument));
  }
  const std::string typed(trim(argument.substr(equals + 1)));
  Given given{.scalar = typed};
  try {
    const toml::table document = toml::parse("value = " + typed);
    if (document.size() == 1) given = to_given(document.at("value"));
  } catch (const toml::parse_error&) {
    // It stays a plain string.
  }
  given.typed = typed;
  return {std::string(key), "--set " + shorten(argument), std::move(given)};
}

Assignment parse_unset(std::string_view argument) {
  const std::string_view key = trim(argument);
  if (key.empty() || key.ends_with('.') || key.find('=') != std::string_view::npos) {
    bad_input("--unset {}: expected a key and no value, such as --unset train.steps.", shorten(argument));
  }
  return {.key = std::string(key), .origin = "--unset " + shorten(argument), .unsets = true};
}

}  // namespace snug
