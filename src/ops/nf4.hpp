#pragma once

#include "base/nf4.hpp"
#include "ops/operand.hpp"

namespace snug::op {

// Expands NF4 matrices of one size, which lie one after the other. An element is its value times its block's scale, in
// fp32, and is then rounded to T. A nested scale is rounded before the offset is added, as in bitsandbytes.
template <class T = Planned>
struct Dequantize {
  static constexpr OpInfo kInfo{"dequantize"};
  int64_t matrices;
  Nf4Layout layout;  // with a multiple of kNf4Multiple elements
  In<T, std::byte> packed;
  Out<T> out;  // may start on any multiple of 16 bytes
};

}  // namespace snug::op
