#pragma once

#include <algorithm>
#include <cstdint>

namespace snug::cpu {

// A token's place in its document. `first_visible` is optional.
inline int64_t position_of(int64_t token, int64_t length, const int32_t* first_visible) {
  return token % length - (first_visible != nullptr ? first_visible[token] : 0);
}

// Whether the token's document has more tokens than `limit`.
inline bool is_in_longer_document(int64_t token, int64_t length, const int32_t* first_visible, int64_t limit) {
  const int64_t beyond = token - position_of(token, length, first_visible) + limit;
  return beyond / length == token / length && position_of(beyond, length, first_visible) == limit;
}

// In generation: how many of a sequence's tokens come before its padding.
inline int64_t tokens_before_padding(const int32_t* first_visible, int64_t length) {
  return std::partition_point(first_visible, first_visible + length, [](int32_t first) { return first <= 0; }) -
         first_visible;
}

}  // namespace snug::cpu
