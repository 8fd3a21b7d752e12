// The functions that Jinja and `transformers` give to every template.
#include "data/chat/jinja/builtins.hpp"
#include "data/chat/jinja/printing.hpp"
#include "data/chat/jinja/strings.hpp"

namespace snug::jinja {
namespace {

Items entries_from(const Call& call) {
  Items entries(&call.arena);
  const Argument first = Call{call.arena, {}, call.positional, {}}.take("entries")[0];
  if (first && first->is(Kind::dict)) {
    entries.assign(first->items().begin(), first->items().end());
  } else if (first) {
    for (const Value& item : iterate(call.arena, *first)) {
      const Values pair = iterate(call.arena, item);
      if (pair.size() != 2) bad_input("a dict is made of pairs");
      set_entry(call.arena, entries, pair[0], pair[1]);
    }
  }
  for (size_t at = 0; at < call.named.size(); at += 2)
    set_entry(call.arena, entries, call.named[at], call.named[at + 1]);
  return entries;
}

Value range(const Call& call) {
  constexpr size_t kLongest = 100'000;  // as in Jinja's sandbox
  const auto [first, second, third] = call.take("", "", "");
  const int64_t stop = as_integer(second ? *second : required(first)), step = third ? as_integer(*third) : 1;
  if (step == 0) bad_input("a range has a step of 0");
  Items numbers(&call.arena);
  for (__int128 at = second ? as_integer(required(first)) : 0; step > 0 ? at < stop : at > stop; at += step) {
    if (numbers.size() == kLongest) bad_input("a range is longer than the limit of {}", kLongest);
    numbers.push_back(integer(static_cast<int64_t>(at)));
  }
  return keep(std::move(numbers));
}

// A run must not depend on the date, so this is always the fallback date of Llama 3.2's template.
Value strftime_now(const Call& call) {
  constexpr std::pair<char, const char*> kFields[] = {
      {'Y', "2024"},     {'y', "24"},    {'m', "07"},  {'B', "July"}, {'b', "Jul"},    {'h', "Jul"},
      {'d', "26"},       {'e', "26"},    {'j', "208"}, {'a', "Fri"},  {'A', "Friday"}, {'F', "2024-07-26"},
      {'D', "07/26/24"}, {'H', "00"},    {'I', "12"},  {'M', "00"},   {'S', "00"},     {'p', "AM"},
      {'T', "00:00:00"}, {'R', "00:00"}, {'Z', ""},    {'z', ""},     {'%', "%"}};
  std::string_view format = as_text(required(call.take("format")[0]));
  call.arena.spend(format.size());
  Text text(&call.arena);
  for (size_t at = 0; (at = format.find('%')) != kNowhere;) {
    text += format.substr(0, at);
    const bool is_unpadded = format.substr(at).starts_with("%-");
    format.remove_prefix(at + (is_unpadded ? 2 : 1));
    const auto* field = std::find_if(std::begin(kFields), std::end(kFields),
                                     [&](const auto& one) { return format.starts_with(one.first); });
    if (field == std::end(kFields)) bad_input("snug's strftime_now has no '%{:.1}'", format);
    const std::string_view value = field->second;
    text += value.substr(is_unpadded && value.size() == 2 && value[0] == '0' ? 1 : 0);
    format.remove_prefix(1);
  }
  return keep(std::move(text.append(format)));
}

Value raise_exception(const Call& call) {
  bad_input("it says \"{:.1000}\"", to_text(call.arena, required(call.take("message")[0])));
}

constexpr Builtin kGlobals[] = {
    {"dict", [](const Call& call) { return keep(entries_from(call), Kind::dict); }},
    {"namespace", [](const Call& call) { return view(Kind::name_space, call.arena.keep(Scope{entries_from(call)})); }},
    {"raise_exception", raise_exception},
    {"range", range},
    {"strftime_now", strftime_now},
};

}  // namespace

Function find_global(std::string_view name) { return find_in(kGlobals, name); }

}  // namespace snug::jinja
