#include "data/chat/jinja/printing.hpp"

#include <charconv>
#include <cmath>

#include "data/chat/jinja/operators.hpp"
#include "data/chat/jinja/strings.hpp"

namespace snug::jinja {
namespace {

std::string print_real(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);  // the shortest digits, with an exponent where Python has one
  return text.find_first_of(".ei") == kNowhere ? text + ".0" : text;
}

// Appends a backslash and a letter, if the character is one of `characters`.
bool append_short_escape(Text& out, char32_t code, std::string_view characters, std::string_view letters) {
  const size_t at = code < 0x80 ? characters.find(static_cast<char>(code)) : kNowhere;
  if (at != kNowhere) out.append({'\\', letters[at]});
  return at != kNowhere;
}

void append_python_string(Text& out, std::string_view text) {
  const char quote = text.find('\'') != kNowhere && text.find('"') == kNowhere ? '"' : '\'';
  out += quote;
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    const uint32_t code = code_of(character);
    if (append_short_escape(out, code, "\\\n\r\t", "\\nrt")) continue;
    if (character[0] == quote) out += '\\';
    if (is_printable(code)) {
      out += character;
    } else {
      out += code < 0x100     ? fmt::format("\\x{:02x}", code)
             : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                              : fmt::format("\\U{:08x}", code);
    }
  }
  out += quote;
}

void append_repr(Arena& arena, Text& out, const Value& value) {
  const Level level = arena.descend();
  if (value.is(Kind::string)) {
    out += value.is_markup ? "Markup(" : "";
    append_python_string(out, value.text());
    out += value.is_markup ? ")" : "";
    return;
  }
  if (value.is_list_or_tuple() || value.is(Kind::dict)) {
    const char* brackets = value.is(Kind::list) ? "[]" : value.is(Kind::tuple) ? "()" : "{}";
    out += brackets[0];
    for (size_t at = 0; at < value.size; ++at) {
      if (at > 0) out += value.is(Kind::dict) && at % 2 == 1 ? ": " : ", ";
      append_repr(arena, out, value.items()[at]);
    }
    if (value.is(Kind::tuple) && value.size == 1) out += ',';
    out += brackets[1];
    return;
  }
  switch (value.kind) {
    case Kind::undefined:
      out += "Undefined";
      break;
    case Kind::none:
      out += "None";
      break;
    case Kind::boolean:
      out += is_true(value) ? "True" : "False";
      break;
    case Kind::integer:
      out += std::to_string(value.integer);
      break;
    case Kind::real:
      out += print_real(value.real);
      break;
    default:
      bad_input("{} cannot be printed", describe(value));  // Python would print its address
  }
}

Value repr(Arena& arena, const Value& value) {
  Text text(&arena);
  append_repr(arena, text, value);
  arena.spend(text.size() / 4);
  return keep(std::move(text));
}

class JsonWriter {
 public:
  JsonWriter(Arena& arena, const JsonStyle& style) : arena_(arena), style_(style), out_(&arena) {}

  Value finish(const Value& value) {
    write(value, 0);
    return keep(std::move(out_));
  }

 private:
  void write(const Value& value, int depth) {
    const Level level = arena_.descend();
    if (value.is(Kind::string)) return write_string(value.text());
    if (value.is_list_or_tuple()) return write_items(value.items(), false, depth);
    if (!value.is(Kind::dict)) return void(out_ += scalar(value));
    Items pairs = pairs_of(arena_, value);
    if (style_.sorts_keys) sort_by_first(arena_, pairs, false);
    write_items(pairs, true, depth);
  }

  std::string_view scalar(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return is_true(value) ? "true" : "false";
    if (!value.is_number()) bad_input("{} cannot be written as JSON", describe(value));
    const double number = as_real(value);
    if (std::isfinite(number)) return to_text(arena_, value);
    return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }

  void write_items(Values items, bool are_pairs, int depth) {
    out_ += are_pairs ? '{' : '[';
    for (const Value& item : items) {
      if (&item != items.data()) out_ += style_.comma;
      start_line(depth + 1);
      if (are_pairs) {
        const Value& key = item.items()[0];
        write_string(key.is(Kind::string) ? key.text() : scalar(key));
        out_ += style_.colon;
      }
      write(are_pairs ? item.items()[1] : item, depth + 1);
    }
    if (!items.empty()) start_line(depth);
    out_ += are_pairs ? '}' : ']';
  }

  void start_line(int depth) {
    if (!style_.indent) return;
    arena_.spend(depth);
    out_ += '\n';
    for (int level = 0; level < depth; ++level) out_ += *style_.indent;
  }

  void write_string(std::string_view text) {
    arena_.spend(text.size() / 4);
    out_ += '"';
    while (!text.empty()) {
      const std::string_view character = take_character(text);
      const uint32_t code = code_of(character);
      if (append_short_escape(out_, code, "\"\\\n\r\t\b\f", "\"\\nrtbf")) continue;
      if (code >= ' ' && (code <= '~' || !style_.is_ascii)) {
        out_ += character;
      } else if (code < 0x10000) {
        out_ += fmt::format("\\u{:04x}", code);
      } else {
        out_ += fmt::format("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
      }
    }
    out_ += '"';
  }

  Arena& arena_;
  const JsonStyle& style_;
  Text out_;
};

const Value& argument_at(Values arguments, size_t index) {
  if (index >= arguments.size()) bad_input("a format has more fields than arguments");
  return arguments[index];
}

}  // namespace

std::string_view to_text(Arena& arena, const Value& value) {
  if (value.is(Kind::string)) return value.text();
  return value.is(Kind::undefined) ? "" : repr(arena, value).text();
}

Value escape(Arena& arena, const Value& value) {
  if (value.is_markup) return value;
  constexpr std::pair<const char*, const char*> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  Value result = string(to_text(arena, value));
  for (const auto& [character, entity] : kEntities) result = replace(arena, result.text(), character, entity, -1);
  result.is_markup = true;
  return result;
}

Value join(Arena& arena, Values items, std::string_view separator) {
  arena.spend(items.size());
  Text text(&arena);
  for (const Value& item : items) text.append(&item == items.data() ? "" : separator).append(to_text(arena, item));
  return keep(std::move(text));
}

Value to_json(Arena& arena, const Value& value, const JsonStyle& style) {
  return JsonWriter(arena, style).finish(value);
}

Value format_with_percent(Arena& arena, std::string_view format, Values arguments) {
  arena.spend(format.size());
  Text out(&arena);
  size_t used = 0;
  for (size_t at = 0; (at = format.find('%')) != kNowhere; format.remove_prefix(at + 2)) {
    out += format.substr(0, at);
    const std::string_view field = format.substr(at, 2);
    if (field == "%%") {
      out += '%';
    } else if (field == "%s") {
      out += to_text(arena, argument_at(arguments, used++));
    } else if (field == "%r") {
      out += repr(arena, argument_at(arguments, used++)).text();
    } else if (field == "%d") {
      out += std::to_string(as_integer(argument_at(arguments, used++)));
    } else {
      bad_input("snug has no format '{:.4}'", format.substr(at));
    }
  }
  if (used < arguments.size()) bad_input("a format has fewer fields than arguments");
  return keep(std::move(out.append(format)));
}

Value format_with_braces(Arena& arena, std::string_view format, Values arguments, Values named) {
  arena.spend(format.size());
  Text out(&arena);
  for (size_t at = 0, used = 0; (at = format.find_first_of("{}")) != kNowhere;) {
    out += format.substr(0, at);
    format.remove_prefix(at);
    if (format.starts_with("{{") || format.starts_with("}}")) {
      out += format[0];
      format.remove_prefix(2);
      continue;
    }
    const size_t end = format.find('}');
    if (end == 0 || end == kNowhere) bad_input("a format has a single '{}'", format[0]);
    const std::string_view field = format.substr(1, end - 1);
    size_t index = field.empty() ? used++ : kNowhere;
    const bool is_index = std::from_chars(field.data(), field.data() + field.size(), index).ptr == &format[end];
    const Value* value = is_index ? &argument_at(arguments, index) : find_entry(arena, named, string(field));
    if (value == nullptr) bad_input("snug has no format '{{{:.40}}}'", field);
    out += to_text(arena, *value);
    format.remove_prefix(end + 1);
  }
  return keep(std::move(out.append(format)));
}

}  // namespace snug::jinja
