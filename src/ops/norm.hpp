#pragma once

#include "ops/operand.hpp"

namespace snug {

// RMSNorm is LayerNorm with a mean of 0 and no bias.
enum class NormKind : uint8_t { layer, rms };

struct NormShape {
  int64_t rows, width;
  float epsilon;
  NormKind kind = NormKind::layer;
  float weight_offset = 0;  // a weight w acts as w + weight_offset, in fp32
};

namespace op {

// sum = x + residual, rounded to T; out = (sum - mean) * rstd * weight + bias. Without a residual, x is normalised.
template <class T = Planned>
struct Norm {
  static constexpr OpInfo kInfo{"norm"};
  NormShape shape;
  In<T> x;
  In<T> residual;      // optional
  In<T> weight, bias;  // RMSNorm has no bias
  Out<T> sum;          // only with a residual
  Out<T> out;
  Out<T, float> statistics;  // [rows, 2]: mean, rstd
  Out<T, float> maximum;     // of |out|, optional
};

// d_x = the norm's gradient + d_residual
template <class T = Planned>
struct NormBackward {
  static constexpr OpInfo kInfo{"norm_backward"};
  NormShape shape;
  In<T> d_out;
  In<T> d_residual;  // optional
  In<T> x;           // what was normalised
  In<T> weight;
  In<T, float> statistics;
  Out<T> d_x;
  InOut<T, float> d_weight, d_bias;  // +=, optional: a frozen norm has neither
  Scratch<T> scratch;
  Out<T, float> maximum;  // of |d_x|, optional
};

}  // namespace op
}  // namespace snug
