#include "data/chat/renderer.hpp"

#include "data/chat/conversation.hpp"

namespace snug {
namespace {

using namespace jinja;

// The value is a view of the record's strings.
Value value_of(Arena& arena, const Record& record) {
  const Level level = arena.descend();
  if (record.is_string()) return string(record.get_ref<const std::string&>());
  if (record.is_boolean()) return boolean(record.get<bool>());
  if (record.is_number_float()) return real(record.get<double>());
  if (record.is_number_unsigned() && record.get<uint64_t>() > INT64_MAX) {
    bad_input("the integer {} is past the limit of 64 bits", record.get<uint64_t>());
  }
  if (record.is_number()) return integer(record.get<int64_t>());
  if (!record.is_structured()) return none();
  Items items(&arena);
  items.reserve(record.size() * (record.is_object() ? 2 : 1));
  for (auto entry = record.begin(); entry != record.end(); ++entry) {
    if (record.is_object()) items.push_back(string(entry.key()));
    items.push_back(value_of(arena, *entry));
  }
  return keep(std::move(items), record.is_object() ? Kind::dict : Kind::list);
}

// Templates look for reasoning under two names, so `transformers` gives it under both.
Value with_reasoning_aliases(Arena& arena, const Value& message) {
  for (const char* key : kReasoningKeys) {
    const Value* reasoning = find_entry(arena, message.items(), string(key));
    if (reasoning == nullptr) continue;
    Items entries({string("thinking"), *reasoning}, &arena);
    for (size_t at = 0; at < message.size; at += 2)
      set_entry(arena, entries, message.items()[at], message.items()[at + 1]);
    set_entry(arena, entries, string("reasoning_content"), *reasoning);
    return keep(std::move(entries), Kind::dict);
  }
  return message;
}

Template parse_template(std::string_view source, const std::string& name) {
  try {
    return Template(source);
  } catch (const Error& error) {
    bad_input("{} cannot be read: {}.", name, error.what());
  }
}

}  // namespace

Renderer::Renderer(std::string_view source, std::string name, std::map<std::string, std::string> special_tokens,
                   const Limits& limits)
    : name_(std::move(name)),
      template_(parse_template(source, name_)),
      special_tokens_(std::move(special_tokens)),
      limits_(limits) {}

Rendering Renderer::whole(const Conversation& conversation) const {
  return first_messages(conversation, conversation.messages.size(), false);
}

Rendering Renderer::first_messages(const Conversation& conversation, size_t count, bool adds_generation_prompt) const {
  try {
    Arena arena(limits_);
    Items messages(&arena);
    for (size_t at = 0; at < count; ++at) {
      messages.push_back(with_reasoning_aliases(arena, value_of(arena, conversation.messages[at])));
      messages.back().label = static_cast<int32_t>(at);
    }
    Items variables({string("tools"), none(), string("documents"), none()}, &arena);
    const auto set = [&](std::string_view name, const Value& value) {
      set_entry(arena, variables, string(name), value);
    };
    for (const auto& [name, token] : special_tokens_) set(name, string(token));
    for (auto entry = conversation.variables.begin(); entry != conversation.variables.end(); ++entry) {
      set(entry.key(), value_of(arena, *entry));
    }
    set("messages", sequence(messages));
    set("add_generation_prompt", boolean(adds_generation_prompt));
    return template_.render(arena, variables);
  } catch (const Error& error) {
    bad_input("{} fails: {}.", name_, error.what());
  }
}

}  // namespace snug
