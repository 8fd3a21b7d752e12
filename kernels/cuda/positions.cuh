#pragma once

#include <cstdint>

namespace snug::cuda {

// A token's place in its document. `first_visible` is optional.
__device__ inline int position_of(int token, int64_t length, const int32_t* first_visible) {
  return token % static_cast<int>(length) - (first_visible != nullptr ? first_visible[token] : 0);
}

// Whether the token's document has more tokens than `limit`.
__device__ inline bool is_in_longer_document(int token, int64_t length, const int32_t* first_visible, int limit) {
  const int first = first_visible != nullptr ? first_visible[token] : 0,
            sequence_start = token - token % static_cast<int>(length);
  if (first + limit >= length) return false;
  return first_visible == nullptr || first_visible[sequence_start + first + limit] == first;
}

}  // namespace snug::cuda
