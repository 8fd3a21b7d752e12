// Jinja's filters, `value | name`, with the `tojson` of `transformers`.
#include <charconv>
#include <cmath>

#include "data/chat/jinja/builtins.hpp"
#include "data/chat/jinja/operators.hpp"
#include "data/chat/jinja/printing.hpp"
#include "data/chat/jinja/strings.hpp"

namespace snug::jinja {
namespace {

Value as_string(const Call& call) {
  return call.self.is(Kind::string) ? call.self : string(to_text(call.arena, call.self));
}

Value by_method(const Call& call, std::string_view name) {
  const Value self = as_string(call);
  Value result = find_method(self, name)({call.arena, self, call.positional, call.named});
  result.is_markup = self.is_markup;
  return result;
}

Value safe(const Call& call) {
  Value markup = as_string(call);
  markup.is_markup = true;
  return markup;
}

Value replaced(const Call& call) {
  const auto [old, with, count] = call.take("old", "new", "count");
  return replace(call.arena, as_string(call).text(), to_text(call.arena, required(old)),
                 to_text(call.arena, required(with)), is_given(count) ? as_integer(*count) : -1);
}

// Unlike str.title, it begins a word only after a space, a hyphen or an opening bracket.
Value title(const Call& call) {
  Text text(&call.arena);
  bool begins_word = true;
  for (const Value& character : iterate(call.arena, as_string(call))) {
    text += with_case(call.arena, character.text(), begins_word ? Case::upper : Case::lower).text();
    begins_word = is_space(code_of(character.text())) || character.text().find_first_of("-({[<") == 0;
  }
  return keep(std::move(text));
}

std::string_view indentation(Arena& arena, const Value& width) {
  return width.is(Kind::string) ? width.text() : apply(arena, Operator::multiply, string(" "), width).text();
}

Value indent(const Call& call) {
  const auto [width, first, blank] = call.take("width", "first", "blank");
  const std::string_view margin = indentation(call.arena, width.value_or(integer(4)));
  const Items lines = split_lines(call.arena, apply(call.arena, Operator::add, call.self, string("\n")).text(), false);
  Text text(&call.arena);
  for (size_t at = 0; at < lines.size(); ++at) {
    if (at > 0) text += '\n';
    if (at == 0 ? is_set(first) : lines[at].size > 0 || is_set(blank)) text += margin;
    text += lines[at].text();
  }
  return keep(std::move(text));
}

Value tojson(const Call& call) {
  const auto [ascii, width, separators, sorts] = call.take("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.is_ascii = is_set(ascii), .sorts_keys = is_set(sorts)};
  if (is_given(width)) {
    style.indent = indentation(call.arena, *width);
    style.comma = ",";
  }
  if (is_given(separators)) {
    const Values both = iterate(call.arena, *separators);
    if (both.size() != 2) bad_input("tojson takes two separators");
    style.comma = as_text(both[0]);
    style.colon = as_text(both[1]);
  }
  return to_json(call.arena, call.self, style);
}

Value or_default(const Call& call) {
  const auto [otherwise, replaces_false] = call.take("default_value", "boolean");
  const bool is_missing = call.self.is(Kind::undefined) || (is_set(replaces_false) && !is_true(call.self));
  return is_missing ? otherwise.value_or(string("")) : call.self;
}

template <class Number>
std::optional<Number> read_number(const Call& call) {
  if (call.self.is(Kind::undefined)) bad_input("a number is needed, not {}", describe(call.self));
  if (!call.self.is(Kind::string)) return std::nullopt;
  call.arena.spend(call.self.size);
  std::string_view text = strip(call.self.text());
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

Value to_float(const Call& call) {
  const auto [otherwise] = call.take("default");
  const std::optional<double> number = call.self.is_number() ? as_real(call.self) : read_number<double>(call);
  return number ? real(*number) : otherwise.value_or(real(0));
}

Value to_int(const Call& call) {
  const auto [otherwise] = call.take("default");
  if (call.self.is_whole_number()) return integer(call.self.integer);
  if (const std::optional<int64_t> whole = read_number<int64_t>(call)) return integer(*whole);
  const std::optional<double> number = call.self.is_number() ? call.self.real : read_number<double>(call);
  if (!number || std::isnan(*number)) return otherwise.value_or(integer(0));
  if (std::abs(*number) >= 0x1p63) bad_input("an integer is past the limit of 64 bits");
  return integer(static_cast<int64_t>(*number));
}

Value rounded(const Call& call) {
  const int64_t digits = as_integer(call.take("precision")[0].value_or(integer(0)));
  if (digits < 0 || digits > 100) bad_input("snug's 'round' takes 0 to 100 digits");
  if (call.self.is_whole_number()) return integer(call.self.integer);
  // Printing rounds the exact value, as Python does.
  const std::string text = fmt::format("{:.{}f}", as_real(call.self), digits);
  return to_float({call.arena, string(text)});
}

Value absolute(const Call& call) {
  return as_real(call.self) < 0 ? apply(call.arena, Operator::subtract, integer(0), call.self) : call.self;
}

// Follows an `attribute` argument, such as "function.name", into an item.
Value follow(Arena& arena, Value item, const Argument& path) {
  arena.spend(1);
  if (!is_given(path)) return item;
  if (!path->is(Kind::string)) return item_of(arena, item, *path);
  arena.spend_on_bytes(path->size);
  for (std::string_view rest = path->text();;) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    const std::optional<int64_t> index = read_number<int64_t>({arena, string(part)});
    item = item_of(arena, item, index ? integer(*index) : string(part));
    if (part.size() == rest.size()) return item;
    rest.remove_prefix(part.size() + 1);
  }
}

Items follow_each(const Call& call, const Argument& path) {
  Items items(&call.arena);
  for (const Value& item : iterate(call.arena, call.self)) items.push_back(follow(call.arena, item, path));
  return items;
}

Value key_of(Arena& arena, const Value& item, const Argument& path, const Argument& minds_case) {
  const Value key = follow(arena, item, path);
  return key.is(Kind::string) && !is_set(minds_case) ? with_case(arena, key.text(), Case::lower) : key;
}

Items sorted(Arena& arena, Values items, const Argument& path, const Argument& minds_case, bool descends) {
  Items result(&arena);
  for (const Value& item : items) {
    result.push_back(keep(Items({key_of(arena, item, path, minds_case), item}, &arena), Kind::tuple));
  }
  sort_by_first(arena, result, descends);
  for (Value& pair : result) pair = pair.items()[1];
  return result;
}

Value sort(const Call& call) {
  const auto [reverse, minds_case, path] = call.take("reverse", "case_sensitive", "attribute");
  return keep(sorted(call.arena, iterate(call.arena, call.self), path, minds_case, is_set(reverse)));
}

Value dictsort(const Call& call) {
  const auto [minds_case, by, reverse] = call.take("case_sensitive", "by", "reverse");
  const Value index = integer(by && as_text(*by) == "value" ? 1 : 0);
  return keep(sorted(call.arena, pairs_of(call.arena, call.self), index, minds_case, is_set(reverse)));
}

template <bool kIsLargest>
Value extreme(const Call& call) {
  const auto [minds_case, path] = call.take("case_sensitive", "attribute");
  const Items items = sorted(call.arena, iterate(call.arena, call.self), path, minds_case, kIsLargest);
  return items.empty() ? undefined() : items[0];
}

Value unique(const Call& call) {
  const auto [minds_case, path] = call.take("case_sensitive", "attribute");
  Items seen(&call.arena), items(&call.arena);
  for (const Value& item : iterate(call.arena, call.self)) {
    set_entry(call.arena, seen, key_of(call.arena, item, path, minds_case), none());
    if (seen.size() > 2 * items.size()) items.push_back(item);
  }
  return keep(std::move(items), Kind::generator);
}

Value sum(const Call& call) {
  const auto [path, start] = call.take("attribute", "start");
  Value total = start.value_or(integer(0));
  for (const Value& item : follow_each(call, path)) total = apply(call.arena, Operator::add, total, item);
  return total;
}

Value joined(const Call& call) {
  const auto [separator, path] = call.take("d", "attribute");
  return join(call.arena, follow_each(call, path), to_text(call.arena, separator.value_or(string(""))));
}

template <bool kIsFirst>
Value outermost(const Call& call) {
  const Values items = iterate(call.arena, call.self);
  return items.empty() ? undefined() : kIsFirst ? items.front() : items.back();
}

Value reverse(const Call& call) {
  if (call.self.is(Kind::string)) return slice_of(call.arena, call.self, none(), none(), integer(-1));
  const Values items = iterate(call.arena, call.self);
  return keep(Items(items.rbegin(), items.rend(), &call.arena), Kind::generator);
}

// Applies the filter or test that the first of `arguments` names, with the others.
Value apply_named(const Call& call, Function (*find)(std::string_view), const Value& item, Values arguments) {
  const Level level = call.arena.descend();
  const Function function = find(as_text(arguments[0]));
  if (function == nullptr) {
    bad_input("snug has no {} '{:.80}'", find == find_test ? "test" : "filter", arguments[0].text());
  }
  return function({call.arena, item, arguments.subspan(1), call.named});
}

Value map(const Call& call) {
  if (!is_true(call.self)) return sequence({}, Kind::generator);
  if (call.positional.empty()) {
    const auto [path, otherwise] = call.take("attribute", "default");
    Items items = follow_each(call, required(path));
    for (Value& item : items) item = item.is(Kind::undefined) && is_given(otherwise) ? *otherwise : item;
    return keep(std::move(items), Kind::generator);
  }
  Items items = follow_each(call, std::nullopt);
  for (Value& item : items) item = apply_named(call, find_filter, item, call.positional);
  return keep(std::move(items), Kind::generator);
}

template <bool kKeeps, bool kByAttribute>
Value select(const Call& call) {
  if (kByAttribute && call.positional.empty()) bad_input("a call lacks an argument");
  const Argument path = kByAttribute ? Argument(call.positional[0]) : std::nullopt;
  const Values test = call.positional.subspan(kByAttribute ? 1 : 0);
  Items items(&call.arena);
  for (const Value& item : is_true(call.self) ? iterate(call.arena, call.self) : Values()) {
    const Value tested = follow(call.arena, item, path);
    if (is_true(test.empty() ? tested : apply_named(call, find_test, tested, test)) == kKeeps) items.push_back(item);
  }
  return keep(std::move(items), Kind::generator);
}

Value items_of(const Call& call) {
  return keep(call.self.is(Kind::undefined) ? Items(&call.arena) : pairs_of(call.arena, call.self), Kind::generator);
}

Value length(const Call& call) { return integer(length_of(call.arena, call.self)); }

Value escaped(const Call& call) { return escape(call.arena, call.self); }

constexpr Builtin kFilters[] = {
    {"abs", absolute},
    {"capitalize", [](const Call& call) { return by_method(call, "capitalize"); }},
    {"count", length},
    {"d", or_default},
    {"default", or_default},
    {"dictsort", dictsort},
    {"e", escaped},
    {"escape", escaped},
    {"first", outermost<true>},
    {"float", to_float},
    {"format",
     [](const Call& call) { return format_with_percent(call.arena, as_string(call).text(), call.positional); }},
    {"indent", indent},
    {"int", to_int},
    {"items", items_of},
    {"join", joined},
    {"last", outermost<false>},
    {"length", length},
    {"list", [](const Call& call) { return sequence(iterate(call.arena, call.self)); }},
    {"lower", [](const Call& call) { return by_method(call, "lower"); }},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"replace", replaced},
    {"reverse", reverse},
    {"round", rounded},
    {"safe", safe},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"string", as_string},
    {"sum", sum},
    {"title", title},
    {"tojson", tojson},
    {"trim", [](const Call& call) { return by_method(call, "strip"); }},
    {"unique", unique},
    {"upper", [](const Call& call) { return by_method(call, "upper"); }},
};

}  // namespace

Function find_filter(std::string_view name) { return find_in(kFilters, name); }

}  // namespace snug::jinja
