// The non-mutating methods of Python's str, dict and list.
#include "data/chat/jinja/builtins.hpp"
#include "data/chat/jinja/operators.hpp"
#include "data/chat/jinja/printing.hpp"
#include "data/chat/jinja/strings.hpp"

namespace snug::jinja {
namespace {

// Returns the string, and charges a scan of it to the step limit.
std::string_view scanned(const Call& call) {
  call.arena.spend_on_bytes(call.self.size);
  return call.self.text();
}

template <auto kStrip>
Value stripped(const Call& call) {
  const auto [characters] = call.take("chars");
  const auto set = is_given(characters) ? std::optional(as_text(*characters)) : std::nullopt;
  // Each character may be sought in the whole set.
  if (set) call.arena.spend(call.self.size * (set->size() / 64));
  const std::string_view rest = kStrip(call.self.text(), set);
  call.arena.spend(call.self.size - rest.size());
  return string(rest);
}

template <Case kCase>
Value cased(const Call& call) {
  call.take();
  return with_case(call.arena, call.self.text(), kCase);
}

template <bool kAtStart>
bool has_affix(const Call& call, const Value& affix) {
  call.arena.spend_on_bytes(affix.size);
  return kAtStart ? call.self.text().starts_with(as_text(affix)) : call.self.text().ends_with(as_text(affix));
}

template <bool kAtStart>
Value has_any_affix(const Call& call) {
  const Value given = required(call.take("affix")[0]);
  const Values affixes = given.is(Kind::tuple) ? given.items() : Values(&given, 1);
  return boolean(
      std::any_of(affixes.begin(), affixes.end(), [&](const Value& one) { return has_affix<kAtStart>(call, one); }));
}

template <bool kAtStart>
Value without_affix(const Call& call) {
  const Value affix = required(call.take("affix")[0]);
  if (!has_affix<kAtStart>(call, affix)) return call.self;
  return string(call.self.text().substr(kAtStart ? affix.size : 0, call.self.size - affix.size));
}

template <bool (*kHolds)(char32_t)>
Value all_characters(const Call& call) {
  call.arena.spend(call.self.size);
  for (std::string_view rest = call.self.text(); !rest.empty();) {
    if (!kHolds(code_of(take_character(rest)))) return boolean(false);
  }
  return boolean(call.self.size > 0);
}

Value reversed(Arena& arena, const Value& value) { return slice_of(arena, value, none(), none(), integer(-1)); }

Items split_at_spaces(Arena& arena, std::string_view text, int64_t most) {
  arena.spend(text.size());
  Items words(&arena);
  while (!(text = strip_left(text)).empty()) {
    std::string_view rest = std::ssize(words) == most ? "" : text;
    while (!rest.empty() && !is_space(code_of(rest))) take_character(rest);
    words.push_back(string(text.substr(0, text.size() - rest.size())));
    text = rest;
  }
  return words;
}

Items split_at(Arena& arena, std::string_view text, const Argument& separator, int64_t most) {
  if (!is_given(separator)) return split_at_spaces(arena, text, most);
  if (as_text(*separator).empty()) bad_input("a string cannot be split at an empty one");
  arena.spend_on_bytes(text.size());
  Items parts(&arena);
  for (size_t at = 0; std::ssize(parts) != most && (at = find_part(text, separator->text())) != kNowhere;) {
    parts.push_back(string(text.substr(0, at)));
    text.remove_prefix(at + separator->size);
  }
  parts.push_back(string(text));
  return parts;
}

// rsplit is split on the reversed string.
template <bool kFromLeft>
Value split(const Call& call) {
  auto [separator, limit] = call.take("sep", "maxsplit");
  const int64_t most = limit ? as_integer(*limit) : -1;
  if (kFromLeft) return keep(split_at(call.arena, call.self.text(), separator, most));
  if (is_given(separator)) separator = reversed(call.arena, *separator);
  Items parts = split_at(call.arena, reversed(call.arena, call.self).text(), separator, most);
  for (Value& part : parts) part = reversed(call.arena, part);
  return reversed(call.arena, keep(std::move(parts)));
}

Value partition(const Call& call) {
  const Value separator = string(as_text(required(call.take("sep")[0])));
  const Items parts = split_at(call.arena, call.self.text(), separator, 1);
  const bool is_found = parts.size() == 2;
  return keep(Items({parts[0], is_found ? separator : string(""), is_found ? parts[1] : string("")}, &call.arena),
              Kind::tuple);
}

Value find(const Call& call) {
  const auto [part, start] = call.take("sub", "start");
  const size_t from = call.self.size - slice_of(call.arena, call.self, start.value_or(none()), none(), none()).size;
  const size_t at = find_part(scanned(call), as_text(required(part)), from);
  return integer(at == kNowhere ? -1 : count_characters(call.self.text().substr(0, at)));
}

Value find_last(const Call& call) {
  const std::string_view part = as_text(required(call.take("sub")[0]));
  const size_t at = find_part(reversed(call.arena, call.self).text(), reversed(call.arena, string(part)).text());
  return integer(at == kNowhere ? -1 : count_characters(call.self.text().substr(0, call.self.size - at - part.size())));
}

Value index_in_string(const Call& call) {
  const Value index = find(call);
  if (index.integer < 0) bad_input("'index' does not find its argument");
  return index;
}

Value replace_method(const Call& call) {
  const auto [old, with, count] = call.take("old", "new", "count");
  return replace(call.arena, call.self.text(), as_text(required(old)), as_text(required(with)),
                 count ? as_integer(*count) : -1);
}

Value join_method(const Call& call) {
  const Values items = iterate(call.arena, required(call.take("iterable")[0]));
  for (const Value& item : items) as_text(item);
  return join(call.arena, items, call.self.text());
}

constexpr Builtin kOfString[] = {
    {"startswith", has_any_affix<true>},
    {"endswith", has_any_affix<false>},
    {"strip", stripped<strip>},
    {"lstrip", stripped<strip_left>},
    {"rstrip", stripped<strip_right>},
    {"split", split<true>},
    {"rsplit", split<false>},
    {"splitlines",
     [](const Call& call) {
       return keep(split_lines(call.arena, call.self.text(), is_set(call.take("keepends")[0])));
     }},
    {"partition", partition},
    {"removeprefix", without_affix<true>},
    {"removesuffix", without_affix<false>},
    {"replace", replace_method},
    {"join", join_method},
    {"format",
     [](const Call& call) { return format_with_braces(call.arena, call.self.text(), call.positional, call.named); }},
    {"lower", cased<Case::lower>},
    {"upper", cased<Case::upper>},
    {"capitalize", cased<Case::capitalized>},
    {"title", cased<Case::title>},
    {"find", find},
    {"rfind", find_last},
    {"index", index_in_string},
    {"count",
     [](const Call& call) {
       const Value part = string(as_text(required(call.take("sub")[0])));
       return integer(std::ssize(split_at(call.arena, call.self.text(), part, -1)) - 1);
     }},
    {"isspace", all_characters<is_space>},
    {"isalpha", all_characters<is_letter>},
    {"isdigit", all_characters<is_digit>},
};

Value get(const Call& call) {
  const auto [key, otherwise] = call.take("key", "default");
  const Value* entry = find_entry(call.arena, call.self.items(), required(key));
  return entry != nullptr ? *entry : otherwise.value_or(none());
}

Value values(const Call& call) {
  Items items = pairs_of(call.arena, call.self);
  for (Value& item : items) item = item.items()[1];
  return keep(std::move(items));
}

constexpr Builtin kOfDict[] = {
    {"get", get},
    {"items", [](const Call& call) { return keep(pairs_of(call.arena, call.self)); }},
    {"keys", [](const Call& call) { return sequence(iterate(call.arena, call.self)); }},
    {"values", values},
    {"copy", [](const Call& call) { return call.self; }},
};

auto equal_to_argument(const Call& call) {
  return
      [&call, wanted = required(call.take("value")[0])](const Value& item) { return equals(call.arena, item, wanted); };
}

Value index_in_list(const Call& call) {
  const Values items = call.self.items();
  const auto found = std::find_if(items.begin(), items.end(), equal_to_argument(call));
  if (found == items.end()) bad_input("'index' does not find its argument");
  return integer(found - items.begin());
}

constexpr Builtin kOfList[] = {
    {"index", index_in_list},
    {"count",
     [](const Call& call) {
       return integer(std::count_if(call.self.items().begin(), call.self.items().end(), equal_to_argument(call)));
     }},
    {"copy", [](const Call& call) { return call.self; }},
};

}  // namespace

Function find_method(const Value& self, std::string_view name) {
  if (self.is(Kind::dict)) return find_in(kOfDict, name);
  if (self.is(Kind::string)) return find_in(kOfString, name);
  return self.is_list_or_tuple() ? find_in(kOfList, name) : nullptr;
}

}  // namespace snug::jinja
