// Python's values, as a template sees them.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <span>
#include <string>
#include <string_view>

#include "data/chat/jinja/arena.hpp"

namespace snug::jinja {

enum class Kind : uint8_t {
  undefined,  // its text is the name that was looked up
  none,
  boolean,
  integer,
  real,
  string,
  list,
  tuple,
  generator,   // what `map` and `select` give: it is always true, and has no length
  dict,        // its items are a key, a value, a key, ...
  name_space,  // a Scope
  loop,
  macro,
  function,  // a BoundFunction
};

struct Value;
using Values = std::span<const Value>;
using Items = std::pmr::vector<Value>;
using Text = std::pmr::string;

inline constexpr int32_t kNoLabel = -1;

// A view, whose text and items lie in an arena, in the template or in the caller's data.
struct Value {
  Kind kind = Kind::undefined;
  bool is_markup = false;    // a string after `safe`, which escapes what is added to it
  int32_t label = kNoLabel;  // see Rendering::spans
  union {
    int64_t integer = 0;  // of a boolean too
    double real;
    const void* data;
  };
  size_t size = 0;

  bool is(Kind other) const { return kind == other; }
  bool is_whole_number() const { return is(Kind::integer) || is(Kind::boolean); }
  bool is_number() const { return is_whole_number() || is(Kind::real); }
  bool is_list_or_tuple() const { return is(Kind::list) || is(Kind::tuple); }

  std::string_view text() const { return size == 0 ? "" : std::string_view(static_cast<const char*>(data), size); }
  Values items() const { return size == 0 ? Values() : Values(static_cast<const Value*>(data), size); }
  template <class Object>
  Object& object() const {
    return *static_cast<Object*>(const_cast<void*>(data));
  }
};

inline Value view(Kind kind, const void* data, size_t size = 0) { return {.kind = kind, .data = data, .size = size}; }
inline Value undefined(std::string_view name = {}) { return view(Kind::undefined, name.data(), name.size()); }
inline Value none() { return {.kind = Kind::none}; }
inline Value boolean(bool holds) { return {.kind = Kind::boolean, .integer = holds ? 1 : 0}; }
inline Value integer(int64_t number) { return {.kind = Kind::integer, .integer = number}; }
inline Value real(double number) { return {.kind = Kind::real, .real = number}; }
inline Value string(std::string_view text) { return view(Kind::string, text.data(), text.size()); }
inline Value sequence(Values items, Kind kind = Kind::list) { return view(kind, items.data(), items.size()); }

// These move the container into the arena that is its allocator, and return a view of it.
Value keep(Text text);
Value keep(Items items, Kind kind = Kind::list);

// The variables of a block, or the attributes of a namespace.
struct Scope {
  Items entries;  // alternating names and values
  const Scope* outer = nullptr;
};

// Looks up a key in alternating keys and values. Null if it is absent.
const Value* find_entry(Arena& arena, Values entries, const Value& key);
void set_entry(Arena& arena, Items& entries, const Value& key, const Value& value);

bool is_true(const Value& value);
bool equals(Arena& arena, const Value& left, const Value& right);
bool is_less(Arena& arena, const Value& left, const Value& right);

// What a `for` goes through: items, keys or characters.
Values iterate(Arena& arena, const Value& value);
// The (key, value) tuples of a dict.
Items pairs_of(Arena& arena, const Value& dict);

// Any other kind is bad input.
std::string_view as_text(const Value& value);
int64_t as_integer(const Value& value);
double as_real(const Value& value);

// For messages: "a list", "the undefined 'name'".
std::string describe(const Value& value);

}  // namespace snug::jinja
