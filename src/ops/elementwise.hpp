#pragma once

#include "ops/operand.hpp"

namespace snug {

// What the gate of a gated MLP goes through. GELU is in its tanh form.
enum class GateFunction : uint8_t { silu, gelu };

namespace op {

// out = factor * x + y
template <class T = Planned>
struct Add {
  static constexpr OpInfo kInfo{"add"};
  int64_t count;
  In<T> x;
  In<T> y;  // optional
  Out<T> out;
  float factor = 1;
};

// The same numbers in another dtype, rounded to the nearest.
template <class T = Planned>
struct Convert {
  static constexpr OpInfo kInfo{"convert"};
  int64_t count;
  In<T, float, Bf16> from;
  Out<T, float, Bf16> to;
};

// The tanh form, GPT-2's gelu_new.
template <class T = Planned>
struct Gelu {
  static constexpr OpInfo kInfo{"gelu"};
  int64_t count;
  In<T> x;
  Out<T> out;
  Out<T, float> maximum;  // of |out|, optional
};

template <class T = Planned>
struct GeluBackward {
  static constexpr OpInfo kInfo{"gelu_backward"};
  int64_t count;
  In<T> d_out, x;
  Out<T> d_x;
  Out<T, float> maximum;  // of |d_x|, optional
};

// out = function(gate) * up * scale. A row of x holds the gate's columns, then as many of up: a multiple of 8.
template <class T = Planned>
struct SwiGlu {
  static constexpr OpInfo kInfo{"swiglu"};
  MatrixShape shape;  // of out
  In<T> x;
  In<T, float> scales;  // [rows], optional
  Out<T> out;
  Out<T, float> maximum;  // of |out|, optional
  GateFunction function = GateFunction::silu;
};

template <class T = Planned>
struct SwiGluBackward {
  static constexpr OpInfo kInfo{"swiglu_backward"};
  MatrixShape shape;
  In<T> d_out, x;
  In<T, float> scales;  // optional
  Out<T> d_x;
  Out<T, float> d_scales;  // [rows]; only with scales
  Out<T, float> maximum;   // of |d_x|, optional
  GateFunction function = GateFunction::silu;
};

}  // namespace op
}  // namespace snug
