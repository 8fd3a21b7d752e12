#include "data/chat/jinja/operators.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "data/chat/jinja/builtins.hpp"
#include "data/chat/jinja/printing.hpp"
#include "data/chat/jinja/strings.hpp"

namespace snug::jinja {
namespace {

Value concatenate(Arena& arena, std::string_view left, std::string_view right) {
  if (left.empty() || right.empty()) return string(left.empty() ? right : left);
  char* both = static_cast<char*>(arena.allocate(left.size() + right.size(), 1));
  std::copy(right.begin(), right.end(), std::copy(left.begin(), left.end(), both));
  return string({both, left.size() + right.size()});
}

Value add_sequences(Arena& arena, const Value& left, const Value& right) {
  if (left.is_list_or_tuple()) {
    Items both(&arena);
    both.reserve(left.size + right.size);
    for (const Values items : {left.items(), right.items()}) both.insert(both.end(), items.begin(), items.end());
    return keep(std::move(both), left.kind);
  }
  if (!left.is_markup && !right.is_markup) return concatenate(arena, left.text(), right.text());
  Value markup = concatenate(arena, escape(arena, left).text(), escape(arena, right).text());
  markup.is_markup = true;
  return markup;
}

Value repeat(Arena& arena, const Value& value, int64_t times) {
  Text text(&arena);
  Items items(&arena);
  for (; times > 0 && value.size > 0; --times) {
    arena.spend(1);
    if (value.is(Kind::string)) {
      text += value.text();
    } else {
      items.insert(items.end(), value.items().begin(), value.items().end());
    }
  }
  return value.is(Kind::string) ? keep(std::move(text)) : keep(std::move(items), value.kind);
}

int64_t within_64_bits(__int128 number) {
  if (number < INT64_MIN || number > INT64_MAX) bad_input("an integer is past the limit of 64 bits");
  return static_cast<int64_t>(number);
}

int64_t calculate_integers(Arena& arena, Operator op, __int128 left, __int128 right) {
  if (op == Operator::add) return within_64_bits(left + right);
  if (op == Operator::subtract) return within_64_bits(left - right);
  if (op == Operator::multiply) return within_64_bits(left * right);
  if (op == Operator::power) {
    int64_t result = 1;
    for (; right > 0; --right) {
      arena.spend(1);
      result = within_64_bits(result * left);
    }
    return result;
  }
  const __int128 remainder = (left % right + right) % right;  // it has the divisor's sign
  return within_64_bits(op == Operator::modulo ? remainder : (left - remainder) / right);
}

double calculate_reals(Operator op, double left, double right) {
  if (op == Operator::add) return left + right;
  if (op == Operator::subtract) return left - right;
  if (op == Operator::multiply) return left * right;
  if (op == Operator::divide) return left / right;
  if (op == Operator::power) return std::pow(left, right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return op == Operator::modulo ? remainder : std::round((left - remainder) / right);
}

bool is_sequence(const Value& value) { return value.is(Kind::string) || value.is_list_or_tuple(); }

Value calculate(Arena& arena, Operator op, const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) {
    const bool divides = op == Operator::divide || op == Operator::floor_divide || op == Operator::modulo;
    if (divides && !is_true(right)) bad_input("it divides by zero");
    const bool is_whole = left.is_whole_number() && right.is_whole_number() && op != Operator::divide &&
                          (op != Operator::power || right.integer >= 0);
    return is_whole ? integer(calculate_integers(arena, op, left.integer, right.integer))
                    : real(calculate_reals(op, as_real(left), as_real(right)));
  }
  if (op == Operator::add && left.kind == right.kind && is_sequence(left)) return add_sequences(arena, left, right);
  if (op == Operator::multiply && is_sequence(left)) return repeat(arena, left, as_integer(right));
  if (op == Operator::multiply && is_sequence(right)) return repeat(arena, right, as_integer(left));
  if (op == Operator::modulo && left.is(Kind::string)) {
    return format_with_percent(arena, left.text(), right.is(Kind::tuple) ? right.items() : Values(&right, 1));
  }
  constexpr const char* kSigns[] = {"+", "-", "*", "/", "//", "%", "**"};
  bad_input("'{}' cannot take {} and {}", kSigns[static_cast<size_t>(op)], describe(left), describe(right));
}

bool contains(Arena& arena, const Value& whole, const Value& part) {
  if (whole.is(Kind::dict)) return find_entry(arena, whole.items(), part) != nullptr;
  if (whole.is(Kind::string)) {
    arena.spend_on_bytes(whole.size);
    return find_part(whole.text(), as_text(part)) != kNowhere;
  }
  const Values items = iterate(arena, whole);
  return std::any_of(items.begin(), items.end(), [&](const Value& item) { return equals(arena, item, part); });
}

void require_defined(const Value& value) {
  if (value.is(Kind::undefined)) bad_input("it looks into {}", describe(value));
}

const Value* entry_of(Arena& arena, const Value& value, const Value& key) {
  if (value.is(Kind::name_space)) return find_entry(arena, value.object<Scope>().entries, key);
  return value.is(Kind::dict) ? find_entry(arena, value.items(), key) : nullptr;
}

// The items or characters from `first` up to `end`, without a copy.
Value part_of(const Value& value, int64_t first, int64_t end) {
  if (!value.is(Kind::string)) return sequence(value.items().subspan(first, end - first), value.kind);
  const std::string_view rest = value.text().substr(offset_of_character(value.text(), first));
  return string(rest.substr(0, offset_of_character(rest, end - first)));
}

}  // namespace

Value apply(Arena& arena, Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::concatenate:
      return concatenate(arena, to_text(arena, left), to_text(arena, right));
    case Operator::equal:
      return boolean(equals(arena, left, right));
    case Operator::unequal:
      return boolean(!equals(arena, left, right));
    case Operator::less:
      return boolean(is_less(arena, left, right));
    case Operator::at_most:
      return boolean(is_less(arena, left, right) || equals(arena, left, right));
    case Operator::greater:
      return apply(arena, Operator::less, right, left);
    case Operator::at_least:
      return apply(arena, Operator::at_most, right, left);
    case Operator::in:
      return boolean(contains(arena, right, left));
    case Operator::not_in:
      return boolean(!contains(arena, right, left));
    default:
      return calculate(arena, op, left, right);
  }
}

Value attribute_of(Arena& arena, const Value& value, std::string_view name) {
  require_defined(value);
  if (const Function method = find_method(value, name)) return bind(arena, method, value);
  const Value* entry = entry_of(arena, value, string(name));
  return entry != nullptr ? *entry : undefined(name);
}

Value item_of(Arena& arena, const Value& value, const Value& key) {
  require_defined(value);
  if (const Value* entry = entry_of(arena, value, key)) return *entry;
  if (key.is(Kind::string)) return attribute_of(arena, value, key.text());
  if (!is_sequence(value) || !key.is_whole_number()) return undefined();
  const int64_t length = length_of(arena, value), index = key.integer + (key.integer < 0 ? length : 0);
  if (index < 0 || index >= length) return undefined();
  return value.is(Kind::string) ? part_of(value, index, index + 1) : value.items()[index];
}

Value slice_of(Arena& arena, const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!is_sequence(value)) bad_input("{} cannot be sliced", describe(value));
  const int64_t length = length_of(arena, value);
  const int64_t stride = step.is(Kind::none) ? 1 : std::clamp(as_integer(step), -length - 1, length + 1);
  if (stride == 0) bad_input("a slice has a step of 0");
  const int64_t lowest = stride < 0 ? -1 : 0, highest = lowest + length;
  const auto place = [&](const Value& bound, int64_t otherwise) {
    if (bound.is(Kind::none)) return otherwise;
    return std::clamp(as_integer(bound) < 0 ? bound.integer + length : bound.integer, lowest, highest);
  };
  const int64_t first = place(start, stride < 0 ? highest : lowest), end = place(stop, stride < 0 ? lowest : highest);
  if (stride == 1) return part_of(value, first, std::max(first, end));

  const Values all = iterate(arena, value);
  Items items(&arena);
  for (int64_t at = first; stride < 0 ? at > end : at < end; at += stride) items.push_back(all[at]);
  return value.is(Kind::string) ? join(arena, items, "") : keep(std::move(items), value.kind);
}

int64_t length_of(Arena& arena, const Value& value) {
  if (value.is(Kind::undefined)) return 0;
  if (value.is(Kind::string)) {
    arena.spend_on_bytes(value.size);
    return count_characters(value.text());
  }
  if (!value.is_list_or_tuple() && !value.is(Kind::dict)) bad_input("{} has no length", describe(value));
  return std::ssize(value.items()) / (value.is(Kind::dict) ? 2 : 1);
}

void sort_by_first(Arena& arena, Items& tuples, bool descends) {
  // Unlike std::stable_sort, a multiset stays memory-safe if the keys have no strict order, as with NaN.
  const auto comes_before = [&](const Value& one, const Value& other) {
    return is_less(arena, (descends ? other : one).items()[0], (descends ? one : other).items()[0]);
  };
  std::pmr::multiset<Value, decltype(comes_before)> sorted(comes_before, &arena);
  for (const Value& tuple : tuples) sorted.insert(tuple);
  tuples.assign(sorted.begin(), sorted.end());
}

}  // namespace snug::jinja
