// The ops of FP8 matmuls. An FP8 matrix comes with one fp32 scale, and stands for its elements times that scale.
#pragma once

#include "base/fp8.hpp"
#include "base/units.hpp"
#include "ops/matmul.hpp"

namespace snug {

// cuBLASLt takes FP8 matrices only if their rows are a multiple of this long. Other rows are padded with zeros.
inline constexpr int64_t kFp8Multiple = 16;

constexpr int64_t padded_for_fp8(int64_t columns) { return round_up(columns, kFp8Multiple); }

// A smaller maximum counts as this, so that a tensor of zeros has a scale too.
inline constexpr float kLeastFp8Maximum = 1e-12f;

namespace op {

// maximum = the largest |x|, or NaN if x holds one
template <class T = Planned>
struct Maximum {
  static constexpr OpInfo kInfo{"maximum"};
  MatrixShape shape;
  In<T> x;
  Out<T, float> maximum;
};

// out = x / scale, rounded to FP8. The scale is the least power of two that brings x_maximum within FP8's range, or NaN
// if x_maximum is not finite. Dividing by a power of two changes no mantissa, so an element rounds alike whatever else
// the tensor holds, unless it underflows.
template <class T = Planned>
struct Quantize {
  static constexpr OpInfo kInfo{"quantize"};
  MatrixShape shape;  // the columns are a multiple of kFp8Multiple
  In<T> x;
  In<T, float> x_maximum;
  Out<T, E4m3, E5m2> out;         // one of these two is optional; both have one dtype
  Out<T, E4m3, E5m2> transposed;  // [columns, padded rows]
  Out<T, float> scale;
};

// out = a * b + bias + addend. The matrices are stored as a[m, padded k] and b[n, padded k], and at most one of them is
// in E5M2. n is a multiple of kFp8Multiple.
template <class T = Planned>
struct Fp8Matmul {
  static constexpr OpInfo kInfo{"fp8_matmul", OpKind::matmul};
  MatmulShape shape;
  In<T, E4m3, E5m2> a, b;
  In<T, float> a_scale, b_scale;
  In<T> bias, addend;  // optional
  Out<T> out;
  Scratch<T> scratch;
  double flops() const { return shape.flops(); }
};

// sum += a * b, with the matrices as for Fp8Matmul
template <class T = Planned>
struct Fp8MatmulAdd {
  static constexpr OpInfo kInfo{"fp8_matmul_add", OpKind::matmul};
  MatmulShape shape;
  In<T, E4m3, E5m2> a, b;
  In<T, float> a_scale, b_scale;
  Accumulator<T> sum;
  Scratch<T> scratch;
  double flops() const { return shape.flops(); }
};

}  // namespace op
}  // namespace snug
