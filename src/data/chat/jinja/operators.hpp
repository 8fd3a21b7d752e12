// Python's operators, and Jinja's attribute, item and slice access.
#pragma once

#include <string_view>

#include "data/chat/jinja/value.hpp"

namespace snug::jinja {

enum class Operator : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  unequal,
  less,
  at_most,
  greater,
  at_least,
  in,
  not_in,
};

Value apply(Arena& arena, Operator op, const Value& left, const Value& right);

// `value.name` prefers a method to an entry, and `value[key]` an entry to a method. What is not there is undefined.
Value attribute_of(Arena& arena, const Value& value, std::string_view name);
Value item_of(Arena& arena, const Value& value, const Value& key);
// A bound that is left out is none.
Value slice_of(Arena& arena, const Value& value, const Value& start, const Value& stop, const Value& step);
int64_t length_of(Arena& arena, const Value& value);

// Sorts tuples by their first item. Equal ones keep their order.
void sort_by_first(Arena& arena, Items& tuples, bool descends);

}  // namespace snug::jinja
