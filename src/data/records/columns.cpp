#include "data/records/columns.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace snug {
namespace {

using Names = std::initializer_list<std::string_view>;

constexpr std::array<std::string_view, 22> kFields = {"text",
                                                      "prompt",
                                                      "completion",
                                                      "messages",
                                                      "conversations",
                                                      "instruction",
                                                      "input",
                                                      "output",
                                                      "history",
                                                      "system",
                                                      "tools",
                                                      "documents",
                                                      "chat_template_kwargs",
                                                      "input_ids",
                                                      "labels",
                                                      "attention_mask",
                                                      "completion_mask",
                                                      "assistant_masks",
                                                      "train",
                                                      "weight",
                                                      "chosen",
                                                      "rejected"};
// These columns are read only to reject rows that are labelled as bad answers.
constexpr std::array<std::string_view, 2> kLabelColumns = {"label", "kto_tag"};

// Spreadsheets leave spaces around a header, and people capitalise it.
bool is_same_name(std::string_view column, std::string_view name) {
  const auto trim = [](std::string_view text) {
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
    return text.substr(0, text.find_last_not_of(" \t") + 1);
  };
  column = trim(column);
  name = trim(name);
  return column.size() == name.size() && strncasecmp(column.data(), name.data(), name.size()) == 0;
}

template <class Range>
bool is_among(std::string_view column, const Range& names) {
  return std::any_of(names.begin(), names.end(), [&](std::string_view name) { return is_same_name(column, name); });
}

const std::pair<const std::string, Record>* find_column(const Record& record, std::string_view name) {
  const std::pair<const std::string, Record>* found = nullptr;
  for (const auto& column : record.get_ref<const Record::object_t&>()) {
    if (column.first == name) return &column;
    if (found == nullptr && is_same_name(column.first, name)) found = &column;
  }
  return found;
}

std::string first_of(const Record& record, Names names) {
  for (const std::string_view name : names) {
    if (const auto* const column = find_column(record, name)) return column->first;
  }
  return "";
}

// Maps to prompt and completion, or to Alpaca's chat fields if the record also has a context or a system prompt.
kind::Table::Type question_and_answer(const Record& record, const std::string& question, const std::string& answer) {
  const std::string context = first_of(record, {"context"});
  const std::string system = first_of(record, {"system", "system_prompt", "system_message"});
  if (context.empty() && system.empty()) return {{"prompt", question}, {"completion", answer}};
  kind::Table::Type columns = {{"instruction", question}, {"output", answer}};
  if (!context.empty()) columns["input"] = context;
  if (!system.empty()) columns["system"] = system;
  return columns;
}

}  // namespace

std::string question_in(const Record& record) {
  return first_of(record,
                  {"prompt", "instruction", "question", "query", "problem", "input", "inputs", "user", "source"});
}

Columns::Columns(kind::Table::Type given, std::string origin, std::optional<ObjectiveName> objective)
    : given_(std::move(given)), origin_(std::move(origin)), objective_(objective) {
  for (const auto& [field, column] : given_) {
    if (std::find(kFields.begin(), kFields.end(), field) != kFields.end()) continue;
    bad_input(
        "{}: snug has no field \"{:.40}\". Write snug's field first, and then your column: {}.\n  The fields are: {}.",
        origin_, field, R"(prompt = "question")", fmt::join(kFields, ", "));
  }
}

bool Columns::is_given_in(const Record& record, std::string_view field) const {
  const auto given = given_.find(std::string(field));
  return given != given_.end() && !given->second.empty() && find_column(record, given->second) != nullptr;
}

const std::string* Columns::key_of(const Record& record, std::string_view field, bool may_be_null) const {
  const auto given = given_.find(std::string(field));
  if (given != given_.end() && given->second.empty()) return nullptr;
  const auto* column = given != given_.end() ? find_column(record, given->second) : nullptr;
  if (column == nullptr) {
    // The files of one run need not all have the given columns.
    column = find_column(record, field);
    const auto is_taken = [&](const auto& other) { return is_same_name(column->first, other.second); };
    if (column == nullptr || std::any_of(given_.begin(), given_.end(), is_taken)) return nullptr;
  }
  return column->second.is_null() && !may_be_null ? nullptr : &column->first;
}

ColumnFilter Columns::filter() const {
  return [given = given_](std::string_view column) {
    const auto is_given = [&](const auto& one) { return !one.second.empty() && is_same_name(column, one.second); };
    return is_among(column, kFields) || is_among(column, kLabelColumns) ||
           std::any_of(given.begin(), given.end(), is_given);
  };
}

std::optional<std::string> Columns::first_missing(const std::set<std::string>& seen) const {
  for (const auto& [field, column] : given_) {
    if (!column.empty() && !is_among(column, seen)) return column;
  }
  return std::nullopt;
}

void Columns::require_among(const std::set<std::string>& seen) const {
  const std::optional<std::string> missing = first_missing(seen);
  if (!missing) return;
  if (seen.empty()) bad_input("{}: none of the files has rows. Remove it, or name a file of rows.", origin_);
  bad_input("{}: the rows have no column \"{:.40}\". They have: {:.400}.", origin_, *missing,
            fmt::to_string(fmt::join(seen, ", ")));
}

std::string Columns::with(kind::Table::Type more) const {
  // A column holds only one field, so a new mapping of a column replaces its old one.
  for (const auto& given : given_) {
    const auto is_reused = [&](const auto& other) { return !given.second.empty() && other.second == given.second; };
    if (std::none_of(more.begin(), more.end(), is_reused)) more.insert(given);
  }
  return kind::Table{}.print(more);
}

kind::Table::Type suggest_columns(const Record& record) {
  const std::string question = question_in(record);
  const std::string answer = first_of(record, {"completion", "output", "answer", "response", "solution", "reply",
                                               "target", "targets", "assistant", "summary"});
  if (!question.empty() && !answer.empty()) return question_and_answer(record, question, answer);
  std::vector<std::string> strings;
  for (const auto& [name, value] : record.get_ref<const Record::object_t&>()) {
    if (value.is_array() && !value.empty() && value[0].is_object()) return {{"messages", name}};
    if ((value.is_string() || value.is_null()) && !is_same_name(name, "system")) strings.push_back(name);
  }
  const std::string prose = first_of(record, {"content", "article", "body", "document", "story", "code", "sentence"});
  if (!prose.empty() || strings.size() == 1) return {{"text", prose.empty() ? strings[0] : prose}};
  strings.resize(std::max<size_t>(2, strings.size()), "COLUMN");
  return {{"prompt", strings[strings.size() - 2]}, {"completion", strings.back()}};
}

kind::Table::Type suggest_columns(const Record& record, const std::string& chosen) {
  const std::string question = question_in(record), turns = first_of(record, {"conversations"});
  if (record.at(chosen).is_structured()) {
    if (question.empty() && turns.empty()) return {{"messages", chosen}};
    return {{"prompt", question.empty() ? turns : question}, {"completion", chosen}};
  }
  return question.empty() ? kind::Table::Type{{"text", chosen}} : question_and_answer(record, question, chosen);
}

kind::Table::Type suggest_pair_columns(const Record& record) {
  kind::Table::Type columns = {
      {"prompt", question_in(record)},
      {"chosen", first_of(record, {"chosen", "chosen_response", "response_chosen", "preferred", "winner", "good"})},
      {"rejected",
       first_of(record, {"rejected", "rejected_response", "response_rejected", "dispreferred", "loser", "bad"})}};
  for (auto& [field, column] : columns) column = column.empty() ? "COLUMN" : column;
  return columns;
}

}  // namespace snug
