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

// In generation: how many of a sequence's tokens come before its padding. The first always does.
__device__ inline int tokens_before_padding(const int32_t* first_visible, int length) {
  int known = 1;
#pragma unroll 1
  for (int most = length; known < most;) {
    const int middle = (known + most) / 2;
    first_visible[middle] <= 0 ? known = middle + 1 : most = middle;
  }
  return known;
}

}  // namespace snug::cuda
