#pragma once

#include <cstddef>
#include <span>

#include "plan/plan.hpp"

namespace snug {

// Turns the spans of an op into pointers, for one iteration of the loops.
class Addresses {
 public:
  // Converts to whichever pointer a kernel's argument is; null for an operand that is not in use.
  struct Pointer {
    std::byte* bytes;
    DType dtype;
    operator TypedPointer() const { return {bytes, dtype}; }
    template <class T>
    operator T*() const {
      return reinterpret_cast<T*>(bytes);
    }
  };

  explicit Addresses(std::span<std::byte* const> buffers, const Iteration& iteration = {})
      : buffers_(buffers), iteration_(iteration) {}

  Pointer operator()(const Span& span) const {
    if (!span) return {nullptr, span.dtype};
    return {buffers_[span.buffer] + offset_of(span), span.dtype};
  }

  // In its buffer.
  int64_t offset_of(const Span& span) const {
    return span.offset + iteration_[0] * span.strides[0] + iteration_[1] * span.strides[1];
  }

 private:
  std::span<std::byte* const> buffers_;
  Iteration iteration_;
};

}  // namespace snug
