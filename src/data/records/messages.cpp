#include "data/records/messages.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.hpp"
#include "base/spelling.hpp"
#include "data/records/json_records.hpp"

namespace snug {
namespace {

// ShareGPT's tool call, which has the call as JSON in place of a reply.
constexpr std::string_view kCallRole = "function_call";
constexpr std::array kInPlaceOfContent = {"tool_calls", "function_calls", "reasoning_content", "thinking"};

std::string role_of(const Record& given, const std::string& what) {
  static const std::map<std::string, std::string> kRoles = {{"system", "system"},
                                                            {"developer", "developer"},
                                                            {"user", "user"},
                                                            {"human", "user"},
                                                            {"assistant", "assistant"},
                                                            {"gpt", "assistant"},
                                                            {"chatgpt", "assistant"},
                                                            {"model", "assistant"},
                                                            {"bot", "assistant"},
                                                            {"tool", "tool"},
                                                            {"observation", "tool"},
                                                            {"function_response", "tool"},
                                                            {"ipython", "ipython"},
                                                            {"function", "function"},
                                                            {"environment", "environment"},
                                                            {"function_call", "function_call"}};
  if (given.is_null()) bad_input(R"({} has no "role".)", what);
  const auto found = given.is_string() ? kRoles.find(lower_case(given)) : kRoles.end();
  if (found != kRoles.end()) return found->second;
  bad_input(R"({} has the role {:.40}. Use "system", "developer", "user", "assistant" or "tool".)", what, given.dump());
}

// Removes and returns the value of `key`, or else of `other_spelling`.
Record take_key(Record& message, const char* key, const char* other_spelling) {
  const char* const found = message.contains(key) ? key : other_spelling;
  Record value = message.value(found, Record());
  message.erase(found);
  return value;
}

// Arrow gives every object in a column the union of all their keys, with null for the missing ones.
void drop_nulls(Record& object) {
  Record kept = Record::object();
  for (auto& [key, value] : object.get_ref<Record::object_t&>()) {
    if (!value.is_null()) kept[key] = std::move(value);
  }
  object = std::move(kept);
}

void check_content(Record& content, const std::string& what) {
  if (content.is_string()) return;
  if (!content.is_array()) bad_input(R"({}: "content" must be a string, and is a JSON {}.)", what, content.type_name());
  for (Record& part : content) {
    if (!part.is_object() || !part.value("text", Record()).is_string()) {
      bad_input(
          R"({} has a part that is no text ({:.60}), and snug trains on text alone. Leave out the part or the row.)",
          what, part.dump());
    }
    drop_nulls(part);
  }
}

Record as_tool_calls(Record calls, const std::string& what) {
  calls = from_cell(std::move(calls), what);
  if (calls.is_object()) calls = Record::array({std::move(calls)});
  if (!calls.is_array()) bad_input(R"({} must hold a call like {{"name": ..., "arguments": ...}}.)", what);
  for (Record& call : calls) call = {{"type", "function"}, {"function", std::move(call)}};
  return calls;
}

void add_one(Record given, const std::string& what, Conversation& conversation) {
  if (!given.is_object()) bad_input(R"({} must be an object with "role" and "content".)", what);
  drop_nulls(given);
  std::string role = role_of(take_key(given, "role", "from"), what);
  Record content = take_key(given, "content", "value");
  bool has_loss = true;
  for (const char* key : {"weight", "train"}) {
    if (!given.contains(key)) continue;
    const std::optional<bool> is_trained = truth_of(given.at(key));
    if (!is_trained) bad_input(R"({}: "{}" must be 0 or 1, or true or false.)", what, key);
    has_loss = has_loss && *is_trained;
    given.erase(key);
  }
  if (role == kCallRole) {
    role = "assistant";
    given["tool_calls"] = as_tool_calls(std::exchange(content, ""), what);
  }
  if (given.contains("function_call")) {
    given["tool_calls"] = as_tool_calls(take_key(given, "function_call", "function_call"), what);
  }
  if (given.contains("tool_calls")) {
    given["tool_calls"] = from_cell(std::move(given["tool_calls"]), "tool_calls");
    if (given["tool_calls"].empty()) given.erase("tool_calls");
  }

  Record message = {{"role", role}};
  if (!content.is_null()) {
    check_content(content, what);
    message["content"] = std::move(content);
  } else if (std::ranges::none_of(kInPlaceOfContent, [&](const char* key) { return given.contains(key); })) {
    bad_input(R"({} has no "content".)", what);
  }
  message.update(given);
  conversation.messages.push_back(std::move(message));
  conversation.has_loss.push_back(has_loss && role == "assistant");
}

}  // namespace

void add_messages(Record list, const std::string& column, Conversation& conversation) {
  list = from_cell(std::move(list), column);
  if (list.is_object()) list = Record::array({std::move(list)});
  if (!list.is_array() || list.empty()) {
    bad_input(R"("{}" must be a list of one or more messages, each like {{"role": "user", "content": "Hi"}}.)", column);
  }
  for (size_t at = 0; at < list.size(); ++at) {
    add_one(std::move(list[at]), fmt::format("message {} of \"{}\"", at + 1, column), conversation);
  }
}

void add_message(const char* role, std::string content, Conversation& conversation) {
  conversation.messages.push_back({{"role", role}, {"content", std::move(content)}});
  conversation.has_loss.push_back(std::string_view(role) == "assistant");
}

std::optional<bool> truth_of(const Record& value) {
  if (value.is_boolean()) return value.get<bool>();
  const std::string word = value.is_string() ? lower_case(value) : value.is_number() ? value.dump() : "";
  const auto is_among = [&](std::initializer_list<const char*> words) {
    return std::count(words.begin(), words.end(), word) > 0;
  };
  if (is_among({"true", "1", "1.0", "yes", "good", "chosen", "correct", "desirable"})) return true;
  if (is_among({"false", "0", "0.0", "-1", "-1.0", "no", "bad", "rejected", "incorrect", "undesirable"})) return false;
  return std::nullopt;
}

Record from_cell(Record value, const std::string& column) {
  if (!value.is_string()) return value;
  const auto& text = value.get_ref<const std::string&>();
  const size_t first = text.find_first_not_of(" \t\n");
  if (first == std::string::npos) return nullptr;
  if (text[first] != '[' && text[first] != '{') return value;
  if (text.find("{'") != std::string::npos && !Record::accept(text)) {
    bad_input(
        "\"{}\" holds a Python value in single quotes, which is not JSON. Write the column with json.dumps, or save "
        "the "
        "table as JSONL or Parquet.",
        column);
  }
  return parse_record_value(text, fmt::format("\"{}\"", column));
}

}  // namespace snug
