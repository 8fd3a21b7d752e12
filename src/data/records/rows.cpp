#include "data/records/rows.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "data/records/messages.hpp"
#include "data/records/shared_prompt.hpp"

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
    if (is_preference()) return take_preference();
    const std::string_view field = main_field();
    const bool has_loss = is_trained(field != "text");
    if (field == "text") return has_loss ? std::optional<Row>(take_string("text")) : std::nullopt;
    Row row = field == "input_ids" ? Row(take_ids()) : field == "completion" ? take_pair() : Row(take_chat(field));
    if (!has_loss) std::visit([](auto& one) { take_loss_off(one); }, row);
    return row;
  }

 private:
  // The field that decides each shape but the pair, and another that it needs.
  static constexpr std::pair<std::string_view, std::string_view> kShapes[] = {
      {"messages", "messages"},  {"completion", "prompt"}, {"conversations", "conversations"},
      {"output", "instruction"}, {"input_ids", "labels"},  {"text", "text"}};

  template <class Shape>
  static void take_loss_off(Shape& row) {
    if constexpr (std::is_same_v<Shape, Completion>) {
      row.has_loss = false;
    } else if constexpr (requires { row.has_loss; }) {
      row.has_loss.assign(row.has_loss.size(), false);
    }
  }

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

  // The field of a shape that data.columns names. Empty if there is none, as for the next.
  std::string_view given_shape() const {
    for (const auto& [field, partner] : kShapes) {
      if (columns_.is_given_in(record_, field)) return field;
    }
    return {};
  }

  // The field of a shape whose columns the row has. Beside a pair, messages that end before a reply are its prompt.
  std::string_view complete_shape() const {
    for (const auto& [field, partner] : kShapes) {
      const bool is_list = field == "messages" || field == "conversations" || field == "input_ids";
      if (has_both_replies() && field != "input_ids" && is_list && is_open_chat(field)) continue;
      if ((is_list ? has_list(field) : has(field)) && (has(partner) || field == "completion")) return field;
    }
    return {};
  }

  bool has_both_replies() const { return has("chosen") && has("rejected"); }

  bool is_open_chat(std::string_view field) const {
    if (!has_list(field)) return false;
    Conversation chat;
    add_messages(record_.at(column_of(field)), column_of(field), chat);
    return chat.messages.back().at("role") != "assistant";
  }

  bool is_preference() const {
    const std::optional<ObjectiveName> objective = columns_.objective();
    if (objective == ObjectiveName::next_token || (!objective && !given_shape().empty())) return false;
    if (!has_both_replies()) {
      const bool has_one = has("chosen") || has("rejected");
      if (!objective && (!has_one || !complete_shape().empty())) return false;
      const char* const missing = has("chosen") ? "rejected" : "chosen";
      if (record_.contains(missing))
        bad_input(R"("{}" is null, and DPO needs both replies. Mend or remove the row.)", missing);
      bad_input(
          "the row has no \"{}\", and DPO needs a chosen and a rejected reply. Its columns are {}. "
          "Mend the row, or say under [data] which hold what. Perhaps:\n  columns = {}",
          missing, list_columns(record_), columns_.with(suggest_pair_columns(record_)));
    }
    if (objective || columns_.is_given_in(record_, "chosen")) return true;
    const std::string_view other = complete_shape();
    if (other.empty()) return true;
    bad_input(
        "the row has a \"{}\" and a \"{}\" reply for preference tuning, and also \"{}\" for fine-tuning. Say under "
        "[train] which to use:\n  objective = \"dpo\"  # the pair\n  objective = \"next_token\"  # \"{}\" alone",
        column_of("chosen"), column_of("rejected"), column_of(other), column_of(other));
  }

  // The field that decides the shape of a row that is no pair. Those that data.columns names come first.
  std::string_view main_field() const {
    if (const std::string_view field = given_shape(); !field.empty()) return field;
    if (const std::string_view field = complete_shape(); !field.empty()) return field;
    if (has_both_replies()) refuse_preferences();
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
        "the row is a pair of a \"{}\" and a \"{}\" answer, which is data for preference tuning, with train.objective "
        "= \"dpo\". To fine-tune on the "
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
  Conversation take_prompt_and_replies(std::string_view prompt, std::string_view completion) {
    const bool prompt_is_list = holds_messages(prompt) || prompt != "prompt";
    Conversation chat;
    prompt_is_list ? add_messages(value_of(prompt), column_of(prompt), chat)
                   : add_message("user", take_string(prompt), chat);
    Conversation replies = take_side(completion, "assistant");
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

  Conversation take_alpaca(std::string_view output) {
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
    add_message("assistant", take_string(output), chat);
    return chat;
  }

  Conversation take_chat(std::string_view field) {
    Conversation chat;
    if (field == "completion") {
      chat = take_prompt_and_replies("prompt", field);
    } else if (field == "output") {
      chat = take_alpaca(field);
    } else {
      const std::string column = column_of(field);
      add_messages(std::move(value_of(field)), column, chat);
    }
    return with_system_and_variables(std::move(chat));
  }

  Conversation with_system_and_variables(Conversation chat) {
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

  Row take_preference() {
    // Even an empty one, or the rows of one file would differ in whether they get the template.
    const auto has_column = [&](const char* field) { return columns_.key_of(record_, field, true) != nullptr; };
    const bool is_chat = holds_messages("chosen") || holds_messages("rejected") || has_column("system") ||
                         has_column("tools") || (has("prompt") ? holds_messages("prompt") : !prompt_field().empty());
    Preference pair = is_chat ? mask_prompt(chat_with("chosen"), chat_with("rejected")) : take_texts();
    if (!is_trained(true)) std::visit([](auto& side) { take_loss_off(side); }, pair.chosen);
    return pair;
  }

  // Of a pair. Empty if its two sides must hold the prompt themselves.
  std::string_view prompt_field() const {
    for (const char* field : {"prompt", "instruction"}) {
      if (has(field)) return field;
    }
    return is_open_chat("messages") ? "messages" : is_open_chat("conversations") ? "conversations" : "";
  }

  // It works on a copy, as the other side needs the prompt too.
  Conversation chat_with(std::string_view reply) const {
    Record copy = record_;
    RowMaker side(copy, columns_, used_);
    const std::string_view prompt = prompt_field();
    if (prompt.empty() && !side.holds_messages(reply)) refuse_without_prompt();
    return side.with_system_and_variables(prompt.empty()            ? side.take_side(reply, "assistant")
                                          : prompt == "instruction" ? side.take_alpaca(reply)
                                                                    : side.take_prompt_and_replies(prompt, reply));
  }

  Preference take_texts() {
    std::string chosen = take_string("chosen"), rejected = take_string("rejected");
    if (has("prompt")) {
      const std::string prompt = take_string("prompt");
      return {Completion{prompt, std::move(chosen)}, Completion{prompt, std::move(rejected)}};
    }
    // Two bare replies may well begin alike, so a column that looks like their prompt counts for more.
    Preference pair = split_off_prompt(chosen, rejected);
    const bool overlooks_a_column = !columns_.is_given("prompt") && !question_in(record_).empty();
    if (overlooks_a_column || std::get<Completion>(pair.chosen).prompt.empty()) refuse_without_prompt();
    return pair;
  }

  [[noreturn]] void refuse_without_prompt() const {
    const std::string question = question_in(record_);
    bad_input(
        "the pair has no \"prompt\", or has null there. Its columns are {}. Mend the row, or say under [data] where "
        "the "
        "prompt is:\n  columns = {}\n  columns = {}  # both replies begin with it",
        list_columns(record_), columns_.with({{"prompt", question.empty() ? "COLUMN" : question}}),
        columns_.with({{"prompt", ""}}));
  }

  Record& record_;
  const Columns& columns_;
  std::set<std::string>* used_;
  Record absent_;
};

}  // namespace

std::vector<PlacedRow> sides_of(Row row, const std::string& place) {
  std::vector<PlacedRow> sides;
  if (auto* const pair = std::get_if<Preference>(&row)) {
    std::visit([&](auto& side) { sides.push_back({std::move(side), place + " (chosen)"}); }, pair->chosen);
    std::visit([&](auto& side) { sides.push_back({std::move(side), place + " (rejected)"}); }, pair->rejected);
  } else {
    sides.push_back({std::move(row), place});
  }
  return sides;
}

std::string_view shape_of(const Row& row) {
  constexpr std::string_view kShapes[] = {"text", "prompt", "chat", "ids", "pair"};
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
    const bool is_pair = row && std::holds_alternative<Preference>(*row);
    if (std::exchange(holds_pairs_, is_pair).value_or(is_pair) != is_pair) {
      bad_input(
          R"({}: the file mixes pairs of a "chosen" and a "rejected" reply with other rows. A run trains on one kind, so give each a file of its own.)",
          place());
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
