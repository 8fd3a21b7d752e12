// What a template can call. Nothing here accesses files, the clock or the environment, or mutates a value.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "data/chat/jinja/value.hpp"

namespace snug::jinja {

using Argument = std::optional<Value>;

struct Call {
  Arena& arena;
  Value self;  // what is filtered or tested, or whose method is called
  Values positional;
  Values named;  // alternating names and values

  // Binds the arguments to these parameter names. An argument that matches none is bad input.
  template <class... Names>
  std::array<Argument, sizeof...(Names)> take(Names... names) const {
    std::array<Argument, sizeof...(Names)> arguments;
    match(std::array<std::string_view, sizeof...(Names)>{names...}, arguments);
    return arguments;
  }
  void match(std::span<const std::string_view> names, std::span<Argument> arguments) const;
};

const Value& required(const Argument& argument);
inline bool is_given(const Argument& argument) { return argument && !argument->is(Kind::none); }
inline bool is_set(const Argument& flag) { return flag && is_true(*flag); }

using Function = Value (*)(const Call&);

struct BoundFunction {
  Function function;
  Value self;
};

inline Value bind(Arena& arena, Function function, const Value& self) {
  return view(Kind::function, arena.keep(BoundFunction{function, self}));
}

struct Builtin {
  std::string_view name;
  Function function;
};

inline Function find_in(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::find_if(table.begin(), table.end(), [&](const Builtin& one) { return one.name == name; });
  return found == table.end() ? nullptr : found->function;
}

// Null for a name that snug does not have.
Function find_filter(std::string_view name);
Function find_test(std::string_view name);
Function find_method(const Value& self, std::string_view name);
Function find_global(std::string_view name);

}  // namespace snug::jinja
