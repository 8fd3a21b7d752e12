#include "data/records/rows.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "data/records/messages.hpp"

namespace snug {
namespace {

constexpr int64_t kIgnoredLabel = -100;
constexpr int64_t kIdLimit = 1 << 24;

std::string list_columns(const Record& record) {
  constexpr size_t kMostColumns = 12;
  std::vector<std::string> names;
  for (const auto& [name, value] : record.get_ref<const Record::object_t&>()) {
    if (names.size() < kMostColumns) names.push_back(fmt::format("\"{:.40}\"", name));
  }
  return names.empty() ? "nothing" : fmt::to_string(fmt::join(names, ", "));
}

// Converts one record to a row, moving its values out. The caller must add the row's location to errors.
class RowMaker {
 public:
  RowMaker(Record& record, const Columns& columns, std::set<std::string>* used)
      : record_(record), columns_(columns), used_(used) {}

  // Empty for text that is marked as not to be trained on.
  std::optional<Row> make() {
    const std::string_view field = main_field();
    const bool has_loss = is_trained(field != "text");
    if (field == "text") return has_loss ? std::optional<Row>(take_string("text")) : std::nullopt;
    Row row = field == "input_ids" ? Row(take_ids()) : field == "completion" ? take_pair() : Row(take_chat(field));
    if (has_loss) return row;
    if (auto* const pair = std::get_if<Completion>(&row)) pair->has_loss = false;
    if (auto* const chat = std::get_if<Conversation>(&row)) chat->has_loss.assign(chat->has_loss.size(), false);
    if (auto* const ids = std::get_if<MaskedIds>(&row)) ids->has_loss.assign(ids->has_loss.size(), false);
    return row;
  }

 private:
  bool has(std::string_view field) const { return columns_.key_of(record_, field) != nullptr; }

  // A table has a list as JSON, and an empty cell where there is none.
  bool has_list(std::string_view field) const {
    if (!has(field)) return false;
    const Record& value = record_.at(column_of(field));
    return value.is_array() || (value.is_string() && value.get_ref<const std::string&>().starts_with('['));
  }

  std::string column_of(std::string_view field) const {
    const std::string* const key = columns_.key_of(record_, field);
    return key != nullptr ? *key : std::string(field);
  }

  // Null if the record lacks it.
  Record& value_of(std::string_view field) {
    const std::string* const key = columns_.key_of(record_, field);
    if (key == nullptr) return absent_ = nullptr;
    if (used_ != nullptr) used_->insert(*key);
    return record_[*key];
  }
  Record parsed(std::string_view field) { return from_cell(value_of(field), column_of(field)); }

  std::string take_string(std::string_view field, bool is_required = true) {
    Record& value = value_of(field);
    if (value.is_string()) return std::move(value.get_ref<std::string&>());
    if (!value.is_null()) bad_input("\"{}\" must be a string, and is a JSON {}.", column_of(field), value.type_name());
    if (is_required) refuse_without(field);
    return "";
  }

  [[noreturn]] void refuse_without(std::string_view field) const {
    bad_input("the row has no \"{}\", or has null there. Its columns are {}.", field, list_columns(record_));
  }

  // The field that decides the row's shape. Those that data.columns names come first.
  std::string_view main_field() const {
    constexpr std::pair<std::string_view, std::string_view> kShapes[] = {
        {"messages", "messages"},  {"completion", "prompt"}, {"conversations", "conversations"},
        {"output", "instruction"}, {"input_ids", "labels"},  {"text", "text"}};
    for (const auto& [field, partner] : kShapes) {
      if (columns_.is_given_in(record_, field)) return field;
    }
    if (has("chosen") && has("rejected")) refuse_preferences();
    for (const auto& [field, partner] : kShapes) {
      const bool is_list = field == "messages" || field == "conversations" || field == "input_ids";
      if ((is_list ? has_list(field) : has(field)) && (has(partner) || field == "completion")) return field;
    }
    for (const char* field : {"input_ids", "messages", "conversations"}) {
      if (has(field)) return field;
    }
    for (const auto& [field, partner] : kShapes) {
      if (field != partner && has(partner) && record_.contains(field)) refuse_without(field);
    }
    bad_input(
        "the row has the columns {}, and snug needs \"messages\", \"text\", \"prompt\" and \"completion\", or those of "
        "Alpaca or ShareGPT. Say under [data] which hold what. Perhaps:\n  columns = {}",
        list_columns(record_), columns_.with(suggest_columns(record_)));
  }

  [[noreturn]] void refuse_preferences() const {
    bad_input(
        "the row is a pair of a \"{}\" and a \"{}\" answer, which is data for preference tuning. To fine-tune on the "
        "chosen answers alone, say so under [data]:\n  columns = {}",
        column_of("chosen"), column_of("rejected"), columns_.with(suggest_columns(record_, column_of("chosen"))));
  }

  // Whether the field is present and false. Only then is its column reported as used.
  bool is_false(std::string_view field) {
    if (!has(field) || truth_of(record_.at(column_of(field))) != false) return false;
    value_of(field);
    return true;
  }

  bool is_trained(bool may_have_label) {
    for (const char* label : {"label", "kto_tag"}) {
      if (!may_have_label || columns_.is_given("train") || !has(label)) continue;
      if (truth_of(record_.at(column_of(label))) != false) continue;
      bad_input(
          "\"{0}\" marks the row's answer as a bad one. Say under [data] what to train on:\n"
          "  columns = {1}  # the good answers alone\n  columns = {2}  # all rows",
          column_of(label), columns_.with({{"train", column_of(label)}}), columns_.with({{"train", ""}}));
    }
    // A row's "weight" may be any score, but 0 is no loss.
    if (is_false("weight")) return false;
    if (!columns_.is_given_in(record_, "train")) return !is_false("train");
    const Record mark = parsed("train");
    if (mark.is_null()) return false;  // the row is unlabelled
    if (const std::optional<bool> truth = truth_of(mark)) return *truth;
    bad_input("\"{}\" must be true or false, and is {:.40}.", column_of("train"), mark.dump());
  }

  std::vector<int64_t> integers(std::string_view field, std::optional<size_t> count) {
    const Record list = parsed(field);
    if (list.is_null() && count) return {};
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Record::is_number_integer))) {
      bad_input("\"{}\" must be a list of integers.", column_of(field));
    }
    if (count && list.size() != *count) {
      bad_input("\"{}\" has {} values for {} ids. Give one for each.", column_of(field), list.size(), *count);
    }
    return list.get<std::vector<int64_t>>();
  }

  MaskedIds take_ids() {
    const std::vector<int64_t> ids = integers("input_ids", std::nullopt);
    const std::vector<int64_t> labels = integers("labels", ids.size()), mask = integers("attention_mask", ids.size());
    const std::vector<int64_t> completion = integers("completion_mask", ids.size()),
                               replies = integers("assistant_masks", ids.size());
    MaskedIds row;
    for (size_t at = 0; at < ids.size(); ++at) {
      if (!mask.empty() && mask[at] == 0) continue;  // padding
      if (ids[at] < 0 || ids[at] >= kIdLimit)
        bad_input("{} in \"{}\" is no token's id.", ids[at], column_of("input_ids"));
      if (!labels.empty() && labels[at] != ids[at] && labels[at] != kIgnoredLabel) {
        bad_input("label {} is {}, and must be the id at that place ({}) or -100. Do not shift the labels: snug does.",
                  at + 1, labels[at], ids[at]);
      }
      row.ids.push_back(static_cast<int32_t>(ids[at]));
      const auto allows = [&](const std::vector<int64_t>& values, int64_t no_loss) {
        return values.empty() || values[at] != no_loss;
      };
      row.has_loss.push_back(allows(labels, kIgnoredLabel) && allows(completion, 0) && allows(replies, 0));
    }
    return row;
  }

  // A table stores a list of messages as a JSON string. Other JSON, such as a completion that is JSON, stays a string.
  bool holds_messages(std::string_view field) {
    const Record& value = value_of(field);
    if (!value.is_string()) return value.is_structured();
    const auto& text = value.get_ref<const std::string&>();
    if (!text.starts_with('[') || text.find("\"role\"") == std::string::npos) return false;
    const Record list = Record::accept(text) ? from_cell(value, column_of(field)) : Record();
    return !list.empty() && list[0].contains("role") && list[0].contains("content");
  }

  Row take_pair() {
    if (holds_messages("prompt") || value_of("completion").is_structured()) return take_chat("completion");
    for (const char* field : {"system", "tools"}) {
      if (!has(field) || parsed_is_empty(field)) continue;
      bad_input(
          "a prompt and a completion go through no chat template, so \"{}\" would be lost. Say under [data] what to "
          "do:\n"
          "  columns = {}  # make chats of them\n  columns = {}  # leave it out",
          column_of(field), columns_.with({{"instruction", column_of("prompt")}, {"output", column_of("completion")}}),
          columns_.with({{field, ""}}));
    }
    std::string prompt = take_string("prompt");
    return Completion{std::move(prompt), take_string("completion")};
  }

  bool parsed_is_empty(std::string_view field) const {
    const Record& value = record_.at(column_of(field));
    return value.is_string() ? value.get_ref<const std::string&>().empty() || value == "[]" : value.empty();
  }

  Conversation take_side(std::string_view field, const char* role) {
    Conversation side;
    holds_messages(field) ? add_messages(value_of(field), column_of(field), side)
                          : add_message(role, take_string(field), side);
    return side;
  }

  // Some data sets repeat the prompt in the completion's list.
  Conversation take_prompt_and_replies() {
    const bool prompt_is_list = holds_messages("prompt");
    Conversation chat = take_side("prompt", "user");
    Conversation replies = take_side("completion", "assistant");
    const auto& opening = chat.messages;
    const bool repeats =
        std::mismatch(opening.begin(), opening.end(), replies.messages.begin(), replies.messages.end()).first ==
        opening.end();
    if (repeats || (!prompt_is_list && replies.messages[0].at("role") != "assistant")) {
      std::fill_n(replies.has_loss.begin(), opening.size(), false);
      return replies;
    }
    chat.has_loss.assign(chat.has_loss.size(), false);
    chat.messages.insert(chat.messages.end(), replies.messages.begin(), replies.messages.end());
    chat.has_loss.insert(chat.has_loss.end(), replies.has_loss.begin(), replies.has_loss.end());
    return chat;
  }

  Conversation take_alpaca() {
    Conversation chat;
    for (const Record& turn : parsed("history")) {
      if (!turn.is_array() || turn.size() != 2 || !turn[0].is_string() || !turn[1].is_string()) {
        bad_input("\"{}\" must be a list of pairs, each of an instruction and its output.", column_of("history"));
      }
      add_message("user", turn[0], chat);
      add_message("assistant", turn[1], chat);
    }
    std::string request = take_string("instruction");
    if (const std::string input = take_string("input", false); !input.empty()) {
      request += (request.empty() ? "" : "\n\n") + input;
    }
    add_message("user", std::move(request), chat);
    add_message("assistant", take_string("output"), chat);
    return chat;
  }

  Conversation take_chat(std::string_view field) {
    Conversation chat;
    if (field == "completion") {
      chat = take_prompt_and_replies();
    } else if (field == "output") {
      chat = take_alpaca();
    } else {
      const std::string column = column_of(field);
      add_messages(std::move(value_of(field)), column, chat);
    }
    const std::string system_prompt = take_string("system", false);
    const Record system = {{"role", "system"}, {"content", system_prompt}};
    if (!system_prompt.empty() && chat.messages[0] != system) {
      chat.messages.insert(chat.messages.begin(), system);
      chat.has_loss.insert(chat.has_loss.begin(), false);
    }
    if (Record more = parsed("chat_template_kwargs"); !more.is_null()) {
      if (!more.is_object()) bad_input("\"{}\" must be an object.", column_of("chat_template_kwargs"));
      for (auto& [name, value] : more.get_ref<Record::object_t&>()) {
        if (!value.is_null()) chat.variables[name] = std::move(value);
      }
    }
    for (const char* name : {"tools", "documents"}) {
      if (std::string_view(name) == "documents" && !has_list(name)) continue;
      Record list = parsed(name);
      if (list.empty()) continue;
      if (!list.is_array()) bad_input("\"{}\" must be a list.", column_of(name));
      for (Record& item : list) item = from_cell(std::move(item), column_of(name));
      chat.variables[name] = std::move(list);
    }
    return chat;
  }

  Record& record_;
  const Columns& columns_;
  std::set<std::string>* used_;
  Record absent_;
};

}  // namespace

std::string_view shape_of(const Row& row) {
  constexpr std::string_view kShapes[] = {"text", "prompt", "chat", "ids"};
  return kShapes[row.index()];
}

RowReader::RowReader(const fs::path& path, FileFormat format, const Columns& columns)
    : records_(open_records(path, format, columns.filter())), columns_(columns) {}

std::optional<Row> RowReader::next() {
  for (Record record; records_->next(record);) {
    if (all_ != nullptr) {
      for (const auto& [name, value] : record.get_ref<const Record::object_t&>()) all_->insert(name);
    }
    std::optional<Row> row;
    try {
      row = RowMaker(record, columns_, used_).make();
    } catch (const Error& error) {
      bad_input("{}: {}", place(), error.what());
    }
    const bool is_text = !row || std::holds_alternative<std::string>(*row);
    if (holds_text_.value_or(is_text) != is_text) {
      bad_input(R"({}: the file mixes "text" rows with rows of prompts or messages. Give each kind a file of its own.)",
                place());
    }
    holds_text_ = is_text;
    if (row) return row;
  }
  return std::nullopt;
}

}  // namespace snug
