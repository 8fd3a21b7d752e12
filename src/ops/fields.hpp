// The members of an op as a tuple of references, so that no op has to list them a second time.
#pragma once

#include <tuple>
#include <type_traits>

namespace snug {

// Converts to any type. A struct has as many members as the most AnyFields that it can be initialised from.
struct AnyField {
  template <class T>
  operator T() const;
};

template <class Struct, class... Fields>
constexpr size_t count_fields() {
  if constexpr (requires { Struct{Fields{}..., AnyField{}}; }) {
    return count_fields<Struct, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

inline constexpr size_t kMostFields = 14;

template <class Struct>
auto fields_of(Struct& value) {
  constexpr size_t kCount = count_fields<std::remove_const_t<Struct>>();
  static_assert(kCount <= kMostFields, "add a line below");
#define SNUG_FIELDS(count, ...)      \
  if constexpr (kCount == (count)) { \
    auto& [__VA_ARGS__] = value;     \
    return std::tie(__VA_ARGS__);    \
  }
  SNUG_FIELDS(1, a)
  SNUG_FIELDS(2, a, b)
  SNUG_FIELDS(3, a, b, c)
  SNUG_FIELDS(4, a, b, c, d)
  SNUG_FIELDS(5, a, b, c, d, e)
  SNUG_FIELDS(6, a, b, c, d, e, f)
  SNUG_FIELDS(7, a, b, c, d, e, f, g)
  SNUG_FIELDS(8, a, b, c, d, e, f, g, h)
  SNUG_FIELDS(9, a, b, c, d, e, f, g, h, i)
  SNUG_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  SNUG_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  SNUG_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  SNUG_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  SNUG_FIELDS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
#undef SNUG_FIELDS
}

}  // namespace snug
