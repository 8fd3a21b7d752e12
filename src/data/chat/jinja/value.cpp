#include "data/chat/jinja/value.hpp"

#include <algorithm>

#include "data/chat/jinja/strings.hpp"

namespace snug::jinja {
namespace {

template <class Container>
const Container& move_to_arena(Container container) {
  auto* const arena = static_cast<Arena*>(container.get_allocator().resource());
  return *arena->keep(std::move(container));
}

bool dicts_are_equal(Arena& arena, Values left, Values right) {
  for (size_t at = 0; at < left.size(); at += 2) {
    const Value* other = find_entry(arena, right, left[at]);
    if (other == nullptr || !equals(arena, left[at + 1], *other)) return false;
  }
  return true;
}

// The index at which two sequences first differ, or one of them ends.
size_t first_difference(Arena& arena, Values left, Values right) {
  size_t at = 0;
  while (at < left.size() && at < right.size() && equals(arena, left[at], right[at])) ++at;
  return at;
}

}  // namespace

Value keep(Text text) { return string(move_to_arena(std::move(text))); }

Value keep(Items items, Kind kind) { return sequence(move_to_arena(std::move(items)), kind); }

const Value* find_entry(Arena& arena, Values entries, const Value& key) {
  arena.spend(entries.size() / 8);
  for (size_t at = 0; at < entries.size(); at += 2) {
    if (entries[at].size == key.size && equals(arena, entries[at], key)) return &entries[at + 1];
  }
  return nullptr;
}

void set_entry(Arena& arena, Items& entries, const Value& key, const Value& value) {
  if (const Value* old = find_entry(arena, entries, key)) {
    entries[old - entries.data()] = value;
  } else {
    entries.insert(entries.end(), {key, value});
  }
}

bool is_true(const Value& value) {
  if (value.is(Kind::undefined) || value.is(Kind::none)) return false;
  if (value.is_number()) return as_real(value) != 0;
  return value.size > 0 || !(value.is(Kind::string) || value.is_list_or_tuple() || value.is(Kind::dict));
}

bool equals(Arena& arena, const Value& left, const Value& right) {
  if (left.is(Kind::string) && right.is(Kind::string)) {
    arena.spend_on_bytes(left.size == right.size ? left.size : 0);
    return left.text() == right.text();
  }
  const Level level = arena.descend();
  if (left.is_whole_number() && right.is_whole_number()) return left.integer == right.integer;
  if (left.is_number() && right.is_number()) return as_real(left) == as_real(right);
  if (left.kind != right.kind) return false;
  if (left.is(Kind::undefined) || left.is(Kind::none)) return true;
  if (left.size != right.size) return false;
  if (left.is(Kind::dict)) return dicts_are_equal(arena, left.items(), right.items());
  if (left.is_list_or_tuple()) return first_difference(arena, left.items(), right.items()) == left.size;
  return left.data == right.data;
}

bool is_less(Arena& arena, const Value& left, const Value& right) {
  const Level level = arena.descend();
  if (left.is_whole_number() && right.is_whole_number()) return left.integer < right.integer;
  if (left.is_number() && right.is_number()) return as_real(left) < as_real(right);
  if (left.kind != right.kind || !(left.is(Kind::string) || left.is_list_or_tuple())) {
    bad_input("{} cannot be compared with {}", describe(left), describe(right));
  }
  if (left.is(Kind::string)) {
    arena.spend_on_bytes(std::min(left.size, right.size));
    return left.text() < right.text();  // UTF-8 sorts as its code points do
  }
  const size_t at = first_difference(arena, left.items(), right.items());
  if (at == left.size || at == right.size) return left.size < right.size;
  return is_less(arena, left.items()[at], right.items()[at]);
}

Values iterate(Arena& arena, const Value& value) {
  if (value.is(Kind::undefined)) return {};
  if (value.is_list_or_tuple() || value.is(Kind::generator)) return value.items();
  Items items(&arena);
  if (value.is(Kind::dict)) {
    for (size_t at = 0; at < value.size; at += 2) items.push_back(value.items()[at]);
  } else if (value.is(Kind::string)) {
    for (std::string_view rest = value.text(); !rest.empty();) items.push_back(string(take_character(rest)));
  } else {
    bad_input("{} has no items to go through", describe(value));
  }
  return keep(std::move(items)).items();
}

Items pairs_of(Arena& arena, const Value& dict) {
  if (!dict.is(Kind::dict)) bad_input("a dict is needed, not {}", describe(dict));
  Items pairs(&arena);
  for (size_t at = 0; at < dict.size; at += 2) pairs.push_back(sequence(dict.items().subspan(at, 2), Kind::tuple));
  return pairs;
}

std::string_view as_text(const Value& value) {
  if (!value.is(Kind::string)) bad_input("a string is needed, not {}", describe(value));
  return value.text();
}

int64_t as_integer(const Value& value) {
  if (!value.is_whole_number()) bad_input("an integer is needed, not {}", describe(value));
  return value.integer;
}

double as_real(const Value& value) {
  if (!value.is_number()) bad_input("a number is needed, not {}", describe(value));
  return value.is(Kind::real) ? value.real : static_cast<double>(value.integer);
}

std::string describe(const Value& value) {
  constexpr const char* kNames[] = {"an undefined value", "none",   "a boolean", "an integer",  "a float",
                                    "a string",           "a list", "a tuple",   "a generator", "a dict",
                                    "a namespace",        "a loop", "a macro",   "a function"};
  if (value.is(Kind::undefined) && value.size > 0) return fmt::format("the undefined '{:.80}'", value.text());
  return kNames[static_cast<size_t>(value.kind)];
}

}  // namespace snug::jinja
