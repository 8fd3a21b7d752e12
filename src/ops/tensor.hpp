#pragma once

#include <array>
#include <cstdint>

#include "base/dtype.hpp"

namespace snug {

// A typed part of a buffer. In a graph `buffer` is the index of a storage, and in a plan that of a buffer.
struct Span {
  int32_t buffer = -1;
  DType dtype = DType::bytes;
  int64_t offset = 0;
  int64_t bytes = 0;
  std::array<int64_t, 2> strides{};  // in a plan: how far each iteration of the outer and the inner loop moves it

  explicit operator bool() const { return buffer >= 0; }
  int64_t elements() const { return bytes / size_of(dtype); }
  // part() counts in bytes, and slice() in elements.
  Span part(int64_t from, int64_t size) const { return {buffer, dtype, offset + from, size, strides}; }
  Span slice(int64_t first, int64_t count) const { return part(first * size_of(dtype), count * size_of(dtype)); }
  // The same bytes, read as another dtype.
  Span as(DType other) const { return {buffer, other, offset, bytes, strides}; }
};

// A contiguous row-major matrix. An activation has one token a row.
struct Tensor : Span {
  int64_t rows = 0;
  int64_t columns = 0;

  Tensor row_range(int64_t first, int64_t count) const {
    return {slice(first * columns, count * columns), count, columns};
  }
};

}  // namespace snug
