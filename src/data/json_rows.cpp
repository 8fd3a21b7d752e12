#include "data/json_rows.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/json.hpp"
#include "data/io/find_files.hpp"

namespace snug {
namespace {

constexpr int64_t kLongestRow = 256 * kMiB;
constexpr std::string_view kByteOrderMark = "\uFEFF";

// Tables that are saved as JSONL give each row every column, with null where it has no value.
Json* find(Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

std::string keys_of(const Json& object) {
  constexpr size_t kMostKeys = 8;
  std::vector<std::string> keys;
  for (const auto& item : object.items()) {
    if (keys.size() == kMostKeys) break;
    keys.push_back(fmt::format("\"{:.40}\"{}", item.key(), item.value().is_null() ? " (null)" : ""));
  }
  return keys.empty() ? "nothing" : fmt::to_string(fmt::join(keys, ", "));
}

std::string take_string(Json& object, const char* key, const std::string& place) {
  Json* const value = find(object, key);
  if (value == nullptr) bad_input("{} has no \"{}\". It has {}.", place, key, keys_of(object));
  if (!value->is_string()) bad_input("{}: \"{}\" must be a string, and is a JSON {}.", place, key, value->type_name());
  return std::move(value->get_ref<std::string&>());
}

void refuse_tools(Json& object, const std::string& place) {
  for (const char* key : {"tools", "tool_calls", "functions", "function_call"}) {
    if (const Json* const value = find(object, key); value != nullptr && !value->empty()) {
      bad_input("{} has \"{}\", and snug does not train on tool use. Write it into \"content\", or leave the row out.",
                place, key);
    }
  }
}

Message take_message(Json& object, const std::string& place) {
  if (!object.is_object()) bad_input("{} must be an object with \"role\" and \"content\".", place);
  refuse_tools(object, place);
  Message message{.role = take_string(object, "role", place)};
  if (message.role != "system" && message.role != "user" && message.role != "assistant") {
    bad_input("{} has the role \"{:.40}\". Use \"system\", \"user\" or \"assistant\".", place, message.role);
  }
  message.content = take_string(object, "content", place);
  const Json* const weight = find(object, "weight");
  if (weight != nullptr && *weight != 0 && *weight != 1) bad_input("{}: \"weight\" must be 0 or 1.", place);
  message.has_loss = message.role == "assistant" && (weight == nullptr || *weight == 1);
  return message;
}

void take_messages(Json& row, const char* key, const std::string& place, Conversation& messages) {
  Json* const list = find(row, key);
  if (list == nullptr || !list->is_array() || list->empty()) {
    bad_input(R"({}: "{}" must be a list of one or more messages, each like {{"role": "user", "content": "Hi"}}.)",
              place, key);
  }
  for (size_t at = 0; at < list->size(); ++at) {
    messages.push_back(take_message((*list)[at], fmt::format("{}: message {} of \"{}\"", place, at + 1, key)));
  }
}

JsonRow take_row(Json row, const std::string& place) {
  Conversation messages;
  const Json* const prompt = find(row, "prompt");
  const bool has_completion = find(row, "completion") != nullptr;
  if (find(row, "messages") != nullptr) {
    take_messages(row, "messages", place, messages);
  } else if (has_completion && prompt != nullptr && prompt->is_array()) {
    take_messages(row, "prompt", place, messages);
    for (Message& message : messages) message.has_loss = false;
    take_messages(row, "completion", place, messages);
  } else if (has_completion) {
    std::string question = take_string(row, "prompt", place);
    return Completion{std::move(question), take_string(row, "completion", place)};
  } else if (find(row, "text") != nullptr) {
    return take_string(row, "text", place);
  } else {
    bad_input(R"({}: a row needs "text", or "prompt" and "completion", or "messages". This one has {}.)", place,
              keys_of(row));
  }
  refuse_tools(row, place);
  return messages;
}

std::string_view without_margins(std::string_view line) {
  // Files that were joined with `cat` keep the mark of each.
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  line.remove_prefix(std::min(line.size(), line.find_first_not_of(" \t\r")));
  return line.substr(0, line.find_last_not_of(" \t\r") + 1);
}

}  // namespace

bool holds_json_rows(const fs::path& path) {
  const std::string extension = extension_of(path);
  if (extension == ".txt") return false;
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
  std::string head;
  TextReader(path, 256).append_to(head);
  std::erase_if(head, [](char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; });
  return head.starts_with("{\"");
}

JsonRows::JsonRows(const fs::path& path) : path_(path), reader_(path) {}

std::string JsonRows::place() const { return fmt::format("{}:{}", path_.string(), line_); }

std::optional<std::string_view> JsonRows::next_line() {
  ++line_;
  size_t end = buffer_.find('\n', taken_);
  while (end == std::string::npos) {
    buffer_.erase(0, std::exchange(taken_, 0));
    const size_t searched = buffer_.size();
    if (searched > kLongestRow) {
      bad_input("{} is longer than {}, the most that a row may be. JSONL has one row a line.", place(),
                format_bytes(kLongestRow));
    }
    if (!reader_.append_to(buffer_)) {
      if (buffer_.empty()) return std::nullopt;
      buffer_ += '\n';
    }
    end = buffer_.find('\n', searched);
  }
  const size_t first = std::exchange(taken_, end + 1);
  return without_margins(std::string_view(buffer_).substr(first, end - first));
}

std::optional<std::string_view> JsonRows::next_filled_line() {
  std::optional<std::string_view> line = next_line();
  while (line && line->empty()) line = next_line();
  if (!line && !has_rows_) bad_input("{} has no rows.", path_.string());
  has_rows_ = true;
  return line;
}

std::optional<JsonRow> JsonRows::next() {
  const std::optional<std::string_view> line = next_filled_line();
  if (!line) return std::nullopt;

  const std::string where = place();
  if (!holds_text_ && (line->front() == '[' || *line == "{")) {
    bad_input(
        "{} begins a JSON {}, and JSONL has one whole object a line. Convert the file with `jq -c '{}'`. To train on "
        "the JSON itself, give it a name that ends in .txt.",
        where, *line == "{" ? "object of several lines" : "array", *line == "{" ? "." : ".[]");
  }
  if (!holds_text_ && line->find("}\r{") != std::string_view::npos) {
    bad_input("{}: the lines end in CR alone. Save the file with LF or CRLF.", where);
  }
  JsonRow row = take_row(parse_json_object(*line, where), where);
  const bool is_text = std::holds_alternative<std::string>(row);
  if (holds_text_.value_or(is_text) != is_text) {
    bad_input(R"({}: the file mixes "text" rows with rows of prompts or messages. Give each kind a file of its own.)",
              where);
  }
  holds_text_ = is_text;
  return row;
}

std::optional<std::string> JsonRows::next_text() {
  std::optional<JsonRow> row = next();
  if (!row) return std::nullopt;
  if (auto* const text = std::get_if<std::string>(&*row)) return std::move(*text);
  bad_input(
      "{} holds a prompt or messages, and a token file cannot say which tokens have loss. Name the JSONL file itself "
      "in data.train.",
      place());
}

}  // namespace snug
