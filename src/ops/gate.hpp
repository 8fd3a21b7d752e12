// Gates on a layer's output, and the split of a projection that holds each head's gate beside its query.
#pragma once

#include "ops/operand.hpp"

namespace snug {

enum class OutputGate : uint8_t { sigmoid, silu };

// A row is `pairs` pairs of heads, and then `rest` more elements. `head_size` and `rest` are multiples of 8.
struct InterleavedShape {
  int64_t rows, pairs, head_size, rest;

  int64_t second_columns() const { return pairs * head_size; }
  int64_t first_columns() const { return second_columns() + rest; }
};

namespace op {

// out = x * function(gate)
template <class T = Planned>
struct Gate {
  static constexpr OpInfo kInfo{"gate"};
  int64_t count;
  OutputGate function;
  In<T> x, gate;
  Out<T> out;
};

template <class T = Planned>
struct GateBackward {
  static constexpr OpInfo kInfo{"gate_backward"};
  int64_t count;
  OutputGate function;
  In<T> d_out, x, gate;
  Out<T> d_x, d_gate;
};

// A row of `first` gets the first head of each pair and then the rest, and a row of `second` the other heads.
template <class T = Planned>
struct Deinterleave {
  static constexpr OpInfo kInfo{"deinterleave"};
  InterleavedShape shape;
  In<T> whole;
  Out<T> first, second;
};

// Its inverse, which is also its backward op.
template <class T = Planned>
struct Interleave {
  static constexpr OpInfo kInfo{"interleave"};
  InterleavedShape shape;
  In<T> first, second;
  Out<T> whole;
};

}  // namespace op
}  // namespace snug
