#pragma once

#include "ops/operand.hpp"

namespace snug {

// out[m, n] = a[m, k] * b[k, n]. A transposed operand is stored as a[k, m] or b[n, k].
struct MatmulShape {
  int64_t m, n, k;
  bool a_transposed = false;
  bool b_transposed = false;
  KernelVariant kernel = {KernelVariant::Family::library};

  double flops() const { return 2.0 * m * n * k; }
};

namespace op {

// out = a * b + bias + addend
template <class T = Planned>
struct Matmul {
  static constexpr OpInfo kInfo{"matmul", OpKind::matmul};
  MatmulShape shape;
  In<T> a, b;
  In<T> bias;    // [n], optional
  In<T> addend;  // [m, n], optional
  Out<T> out;
  Scratch<T> scratch;
  double flops() const { return shape.flops(); }
};

// inner = a * b + bias + addend, and out = gelu(inner). GELU may read `inner` before or after it is rounded to T.
template <class T = Planned>
struct MatmulGelu {
  static constexpr OpInfo kInfo{"matmul_gelu", OpKind::matmul};
  MatmulShape shape;
  In<T> a, b;
  In<T> bias, addend;  // optional
  Out<T> inner, out;
  Scratch<T> scratch;
  double flops() const { return shape.flops(); }
};

// d_inner = (a * b + addend) * gelu'(inner)
template <class T = Planned>
struct MatmulGeluBackward {
  static constexpr OpInfo kInfo{"matmul_gelu_backward", OpKind::matmul};
  MatmulShape shape;
  In<T> a, b;
  In<T> addend;  // optional
  In<T> inner;
  Out<T> d_inner;
  Scratch<T> scratch;
  double flops() const { return shape.flops(); }
};

// sum += a * b. With a transposed and b not, it can also sum the columns of one of them, as stored: a bias's gradient.
template <class T = Planned>
struct MatmulAdd {
  static constexpr OpInfo kInfo{"matmul_add", OpKind::matmul};
  MatmulShape shape;
  In<T> a, b;
  Accumulator<T> sum;
  Scratch<T> scratch;
  InOut<T, float> a_sums;  // [m], +=, optional
  InOut<T, float> b_sums;  // [n], +=, optional
  double flops() const { return shape.flops(); }
};

// sum[column] += x[row, column] over the rows
template <class T = Planned>
struct ColumnSum {
  static constexpr OpInfo kInfo{"column_sum"};
  MatrixShape shape;
  In<T> x;
  InOut<T, float> sum;
  Scratch<T> scratch;
};

}  // namespace op
}  // namespace snug
