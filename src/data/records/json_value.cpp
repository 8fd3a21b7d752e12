// Parses one JSON value into a Record.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <unordered_map>

#include "base/error.hpp"
#include "data/records/json_records.hpp"
#include "data/records/limits.hpp"
#include "data/records/make_object.hpp"

namespace snug {
namespace {

// Receives the events of nlohmann-json's parser.
class RecordBuilder {
 public:
  explicit RecordBuilder(std::string_view what) : what_(what) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Record::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*count*/) { return open(true); }
  bool start_array(size_t /*count*/) { return open(false); }
  bool end_object() { return add(make_object(close().members)); }
  bool end_array() { return add(close().items); }
  bool key(std::string& name) {
    open_.back().members.emplace_back(std::move(name), nullptr);
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& error) {
    fault_position = position;
    fault = error.what();
    return false;
  }

  Record result;
  std::string fault;
  size_t fault_position = 0;  // counted from 1

 private:
  struct Container {
    bool is_object;
    RecordMembers members;
    Record::array_t items;
  };

  bool open(bool is_object) {
    if (open_.size() == kDeepestRecord) bad_input("{} is nested more than {} deep.", what_, kDeepestRecord);
    open_.push_back({is_object});
    return true;
  }

  Container close() {
    Container last = std::move(open_.back());
    open_.pop_back();
    return last;
  }

  bool add(Record value) {
    if (open_.empty()) {
      result = std::move(value);
    } else if (open_.back().is_object) {
      open_.back().members.back().second = std::move(value);
    } else {
      open_.back().items.push_back(std::move(value));
    }
    return true;
  }

  std::string_view what_;
  std::vector<Container> open_;
};

// Whether `text` begins with the escape of a surrogate whose second digit is one of `digits`.
bool begins_with_surrogate(std::string_view text, std::string_view digits) {
  const auto is_hex = [](char letter) { return std::isxdigit(static_cast<unsigned char>(letter)) != 0; };
  return text.size() >= 6 && (text.starts_with("\\ud") || text.starts_with("\\uD")) &&
         digits.find(text[3]) != std::string_view::npos && is_hex(text[4]) && is_hex(text[5]);
}

bool is_beyond_json(std::string_view word) {
  if (word == "NaN" || word == "Infinity" || word == "-Infinity") return true;
  return word.find_first_not_of("0123456789+-.eE") == std::string_view::npos &&
         std::isinf(std::strtod(std::string(word).c_str(), nullptr));
}

// Rewrites what Python accepts and the standard does not.
std::string to_standard_json(std::string_view json) {
  constexpr std::string_view kHigh = "89abAB", kLow = "cdefCDEF";
  std::string standard;
  for (bool in_string = false; !json.empty();) {
    size_t length = 1;
    std::string_view replacement;
    if (json[0] == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      length = std::clamp<size_t>(json.find_first_of(" \t\r\n,:[]{}\""), 1, json.size());
      if (is_beyond_json(json.substr(0, length))) replacement = "null";
    } else if (begins_with_surrogate(json, kHigh) && begins_with_surrogate(json.substr(6), kLow)) {
      length = 12;
    } else if (begins_with_surrogate(json, kHigh) || begins_with_surrogate(json, kLow)) {
      length = 6;
      replacement = "\\ufffd";
    } else if (json[0] == '\\') {
      length = std::min<size_t>(2, json.size());
    }
    standard += replacement.empty() ? json.substr(0, length) : replacement;
    json.remove_prefix(length);
  }
  return standard;
}

// The usual faults of JSON that was typed or pasted, by the text before the fault and from it on.
std::string_view explain_fault(std::string_view before, std::string_view rest) {
  before = before.substr(0, before.find_last_not_of(" \t\r\n") + 1);
  if (rest.starts_with("```")) return " Remove the Markdown fence around the rows.";
  if (rest.starts_with("//") || rest.starts_with("/*") || rest.starts_with('#')) return " JSON has no comments.";
  if (rest.starts_with('\'')) return " JSON has strings in double quotes; in Python, write it with json.dumps.";
  if (before.ends_with(',') && (rest.starts_with('}') || rest.starts_with(']'))) return " Remove the last comma.";
  return "";
}

[[noreturn]] void refuse_json(std::string_view json, const RecordBuilder& builder, std::string_view what,
                              int64_t first_line) {
  constexpr size_t kLongestCause = 240;
  const std::string_view before = json.substr(0, builder.fault_position - 1);
  std::string place = fmt::format("column {}", before.size() - (before.rfind('\n') + 1) + 1);
  if (json.find('\n') != std::string_view::npos) {
    place = fmt::format("line {}, {}", first_line + std::count(before.begin(), before.end(), '\n'), place);
  }
  // The library's message opens with its own code and place.
  const std::string cause = builder.fault.substr(builder.fault.find(": ") + 2, kLongestCause);
  bad_input("{} is not valid JSON: parse error at {}: {}.{}", what, place, cause,
            explain_fault(before, json.substr(before.size())));
}

}  // namespace

Record make_object(RecordMembers&& members) {
  constexpr size_t kMostToSearch = 16;
  Record object = Record::object();
  auto& kept = object.get_ref<Record::object_t&>();
  kept.reserve(members.size());
  std::unordered_map<std::string, Record*> by_name;
  for (auto& [name, value] : members) {
    if (members.size() <= kMostToSearch) {
      kept[name] = std::move(value);
      continue;
    }
    Record*& place = by_name[name];
    if (place == nullptr) place = &kept.emplace_back(std::move(name), nullptr).second;
    *place = std::move(value);
  }
  return object;
}

Record parse_record_value(std::string_view json, std::string_view what, int64_t first_line) {
  // The parser would take a NUL for the end of the text.
  if (json.find('\0') != std::string_view::npos) bad_input("{} is not valid JSON: it holds a NUL.", what);
  if (RecordBuilder builder(what); Record::sax_parse(json, &builder)) return std::move(builder.result);
  const std::string standard = to_standard_json(json);
  RecordBuilder builder(what);
  if (!Record::sax_parse(std::string_view(standard), &builder)) refuse_json(standard, builder, what, first_line);
  return std::move(builder.result);
}

}  // namespace snug
