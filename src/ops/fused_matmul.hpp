// Matmuls that a card can run on snug's own kernel, with work that cuBLASLt cannot fuse. Each starts from
//   sum = a[m, k] * b[k, n] + low_a[m, rank] * low_b[rank, n]
// whose second term is a LoRA adapter's, or absent with a rank of 0. `a` is never transposed, and `low_b` is stored
// transposed if `b` is. The library variant, and the CPU, take the steps one by one, and extra_bytes() counts what they
// then write and read again.
#pragma once

#include "ops/matmul.hpp"

namespace snug {

constexpr MatmulShape low_rank_shape(const MatmulShape& shape, int64_t rank) {
  return {.m = shape.m, .n = shape.n, .k = rank, .b_transposed = shape.b_transposed};
}

constexpr bool runs_in_steps(KernelVariant variant) { return variant.family == KernelVariant::Family::library; }

namespace op {

// out = sum + bias + residual. The residual is added last, after a rounding to T.
template <class T = Planned>
struct MatmulLowRank {
  static constexpr OpInfo kInfo{"matmul_low_rank", OpKind::matmul};
  MatmulShape shape;
  int64_t rank;  // above 0
  In<T> a, b, low_a, low_b;
  In<T> bias;      // [n], optional
  In<T> residual;  // [m, n], optional
  Out<T> out;
  Scratch<T> scratch;
  double flops() const { return shape.flops() + low_rank_shape(shape, rank).flops(); }
  int64_t extra_bytes() const { return runs_in_steps(shape.kernel) ? (residual ? 4 : 2) * out.bytes : 0; }
};

// inner = sum + bias, with b transposed; and out = SwiGlu of `inner` as rounded to T, with the bits of that op.
template <class T = Planned>
struct MatmulSwiGlu {
  static constexpr OpInfo kInfo{"matmul_swiglu", OpKind::matmul};
  MatmulShape shape;
  int64_t rank;
  In<T> a, b, low_a, low_b;
  In<T> bias;    // [n], optional
  Out<T> inner;  // [m, n], optional: only a backward pass reads it
  Out<T> out;    // [m, n / 2]
  Scratch<T> scratch;
  double flops() const { return shape.flops() + low_rank_shape(shape, rank).flops(); }
  int64_t extra_bytes() const {
    return runs_in_steps(shape.kernel) ? ((inner ? 1 : 2) + (rank > 0 ? 2 : 0)) * 2 * out.bytes : 0;
  }
};

// d_inner = SwiGluBackward at `inner`, with the sum as its d_out. b is not transposed.
template <class T = Planned>
struct MatmulSwiGluBackward {
  static constexpr OpInfo kInfo{"matmul_swiglu_backward", OpKind::matmul};
  MatmulShape shape;
  int64_t rank;
  In<T> a, b, low_a, low_b;
  In<T> inner;     // [m, 2 * n]
  Out<T> d_inner;  // [m, 2 * n]
  Scratch<T> scratch;
  double flops() const { return shape.flops() + low_rank_shape(shape, rank).flops(); }
  int64_t extra_bytes() const { return runs_in_steps(shape.kernel) ? (rank > 0 ? 2 : 1) * inner.bytes : 0; }
};

}  // namespace op
}  // namespace snug
