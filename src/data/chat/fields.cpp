// A template may trim, quote or escape a field, so searching its output for the field's text does not work. Instead, a
// copy of the conversation is rendered with a numeric marker appended to each field: digits survive all of those
// changes.
#include "data/chat/fields.hpp"

#include <bit>
#include <charconv>

#include "data/chat/jinja/strings.hpp"

namespace snug {
namespace {

constexpr std::string_view kMarkStart = "80417355";
constexpr size_t kMarkDigits = 8;
// A marker that is added to each text part, and how it appears if the template prints the whole part as a Python dict.
constexpr std::string_view kInPart = "80417356", kInPrintedPart = "'80417356'";

// Null if it is no object, or lacks the key.
template <class Object>
Object* member(Object& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

// The function of a tool or a tool call, with or without OpenAI's {"function": ...} wrapper.
template <class Object>
Object& function_of(Object& tool) {
  Object* function = member(tool, "function");
  return function != nullptr ? *function : tool;
}

template <class Object, class Visit>
void for_each_in(Object& object, const char* key, Visit visit) {
  Object* list = member(object, key);
  if (list == nullptr || list->is_null()) return;
  if (!list->is_array()) return visit(*list);
  for (Object& item : *list) visit(item);
}

bool has_text(const Record* field) {
  return field != nullptr && field->is_string() && !jinja::strip_left(field->get_ref<const std::string&>()).empty();
}

class MarkedConversation {
 public:
  MarkedConversation(Conversation conversation, bool writes_reasoning) : marked_(std::move(conversation)) {
    Record& messages = marked_.messages;
    size_t last_reply = messages.size();
    for (size_t at = 0; at < messages.size(); ++at) last_reply = messages[at]["role"] == "assistant" ? at : last_reply;
    for (size_t at = 0; at < messages.size(); ++at) {
      if (at == last_reply || !writes_reasoning) mark_reasoning(messages[at], at);
      if (at == last_reply) mark_think_block(member(messages[at], "content"), at);
      mark_content(messages[at], at);
      for (const char* key : {"tool_calls", "function_call"}) {
        for_each_in(messages[at], key, [&](Record& call) { mark_call(function_of(call), {key, at}); });
      }
      // OLMo 3's tools and calls, which are text.
      for (const char* key : {"functions", "function_calls"}) mark(member(messages[at], key), {key, at});
    }
    for_each_in(marked_.variables, "tools", [&](Record& tool) { mark_item(function_of(tool), "name", {"tools"}); });
    for_each_in(marked_.variables, "documents", [&](Record& document) { mark_item(document, "text", {"documents"}); });
  }

  // The message for the first field that the template leaves out or garbles; empty if there is none.
  std::string fault_in(const Renderer& renderer) const {
    const std::string text = renderer.whole(marked_).text;
    if (text.find(kInPrintedPart) != std::string::npos) {
      return fmt::format("{} prints a list of text parts as Python would. Give \"content\" as a string.",
                         renderer.name());
    }
    std::vector<bool> is_written(fields_.size());
    for (size_t at = 0; (at = text.find(kMarkStart, at)) != std::string::npos; ++at) {
      const std::string_view digits = std::string_view(text).substr(at + kMarkStart.size(), kMarkDigits);
      size_t index = fields_.size();
      std::from_chars(digits.data(), digits.data() + digits.size(), index);
      if (index < fields_.size()) is_written[index] = true;
    }
    for (size_t index = 0; index < fields_.size(); ++index) {
      if (is_written[index]) continue;
      return fmt::format(
          "{} leaves out {}, so the model would not see it. {}. Or set data.chat_template to a template that writes "
          "it.",
          renderer.name(), name_of(fields_[index]), advice_for(fields_[index]));
    }
    return "";
  }

 private:
  struct Field {
    std::string_view key;
    std::optional<size_t> message;
  };

  std::string new_mark(const Field& field) {
    fields_.push_back(field);
    return fmt::format("{}{:0{}}", kMarkStart, fields_.size() - 1, kMarkDigits);
  }

  void mark(Record* text, const Field& field) {
    if (has_text(text)) text->get_ref<std::string&>() += new_mark(field);
  }

  // Marks the item's `key`. Failing that, marks all of its strings, and any one of them in the output is enough.
  void mark_item(Record& item, const char* key, const Field& field) {
    if (has_text(member(item, key))) return mark(member(item, key), field);
    const std::string number = new_mark(field);
    for (Record& value : item) {
      if (value.is_string()) value.get_ref<std::string&>() += number;
    }
  }

  void mark_content(Record& message, size_t at) {
    if (Record* content = member(message, "content"); content != nullptr && content->is_array() && content->empty()) {
      content->push_back({{"type", "text"}, {"text", ""}});  // to see whether the list is printed
    }
    for_each_in(message, "content", [&](Record& part) {
      mark(part.is_object() ? member(part, "text") : &part, {"content", at});
      if (part.is_object()) part["mark"] = kInPart;
    });
  }

  void mark_reasoning(Record& message, size_t at) {
    for (const char* key : kReasoningKeys) {
      if (!message.contains(key)) continue;
      // A copy under another name gets the same number, since a template reads only one of them.
      const Record plain = message[key];
      mark(&message[key], {key, at});
      for (const char* other : kReasoningKeys) {
        if (message.contains(other) && message[other] == plain) message[other] = Record(message[key]);
      }
      return;
    }
  }

  void mark_think_block(Record* content, size_t at) {
    if (!has_text(content)) return;
    std::string& text = content->get_ref<std::string&>();
    const size_t end = text.find("</think>");
    if (end == std::string::npos) return;
    const std::string_view before = jinja::strip(std::string_view(text).substr(0, end));
    if (!before.empty() && before != "<think>") text.insert(end, new_mark({"<think>", at}));
  }

  void mark_call(Record& function, const Field& field) {
    mark_item(function, "name", field);
    Record* arguments = member(function, "arguments");
    if (arguments == nullptr || arguments->empty() || *arguments == "{}") return;
    if (!arguments->is_object()) return mark(arguments, {"arguments", field.message});
    (*arguments)["mark"] = new_mark({"arguments", field.message});
  }

  std::string name_of(const Field& field) const {
    if (!field.message) return fmt::format("\"{}\"", field.key);
    return fmt::format("the \"{}\" of message {} ({})", field.key, *field.message + 1,
                       marked_.messages[*field.message].value("role", ""));
  }

  std::string_view advice_for(const Field& field) const {
    if (field.key == "tools" || field.key == "documents") return "Remove it, or put it into the system message";
    if (field.key == "content") return "Move its text into another message";
    if (field.key == "<think>") return "Remove it";
    return "Remove it, or write it out in \"content\"";
  }

  Conversation marked_;
  std::vector<Field> fields_;
};

// Each returns whether it changed the message.

bool join_text_parts(Record& message) {
  Record* content = member(message, "content");
  if (content == nullptr || !content->is_array()) return false;
  std::string text;
  for (const Record& part : *content) {
    const Record* piece = part.is_object() ? member(part, "text") : &part;
    if (piece == nullptr || !piece->is_string()) return false;
    text += piece->get_ref<const std::string&>();
  }
  *content = std::move(text);
  return true;
}

bool add_empty_content(Record& message) { return message.emplace("content", "").second; }

bool parse_arguments(Record& message) {
  bool has_changed = false;
  for_each_in(message, "tool_calls", [&](Record& call) {
    Record* arguments = member(function_of(call), "arguments");
    if (arguments == nullptr || !arguments->is_string()) return;
    // Copying a record is recursive, so its depth needs a bound.
    const auto limit_depth = [](int depth, Record::parse_event_t, Record&) {
      if (depth > jinja::kMostNesting) bad_input("the \"arguments\" of a tool call are nested too deeply.");
      return true;
    };
    Record parsed = has_text(arguments) ? Record::parse(arguments->get_ref<const std::string&>(), limit_depth, false)
                                        : Record::object();
    if (!parsed.is_object()) return;
    *arguments = std::move(parsed);
    has_changed = true;
  });
  return has_changed;
}

bool rename_developer(Record& message) {
  if (message["role"] != "developer") return false;
  message["role"] = "system";
  return true;
}

constexpr bool (*kChanges[])(Record&) = {join_text_parts, add_empty_content, parse_arguments, rename_developer};
constexpr int kChangeCount = std::size(kChanges);

// Applies each change whose bit is set. Empty if one of them finds nothing to change.
std::optional<Conversation> with_changes(Conversation conversation, unsigned changes) {
  for (int change = 0; change < kChangeCount; ++change) {
    if ((changes >> change & 1) == 0) continue;
    bool has_changed = false;
    for (Record& message : conversation.messages) has_changed |= kChanges[change](message);
    if (!has_changed) return std::nullopt;
  }
  return conversation;
}

}  // namespace

std::optional<Conversation> fit_to_template(const Renderer& renderer, const Conversation& conversation,
                                            bool writes_reasoning) {
  // Prefer to report a field that is left out: that says more about the row than an error raised by the template.
  std::string fault, failure;
  const auto fits = [&](const Conversation& form) {
    try {
      fault = MarkedConversation(form, writes_reasoning).fault_in(renderer);
      return fault.empty();
    } catch (const Error& error) {
      failure = error.what();
      return false;
    }
  };
  if (fits(conversation)) return std::nullopt;
  for (int count = 1; count <= kChangeCount; ++count) {
    for (unsigned changes = 1; changes < 1U << kChangeCount; ++changes) {
      if (std::popcount(changes) != count) continue;
      std::optional<Conversation> form = with_changes(conversation, changes);
      if (form && fits(*form)) return form;
    }
  }
  bad_input("{}", fault.empty() ? failure : fault);
}

}  // namespace snug
