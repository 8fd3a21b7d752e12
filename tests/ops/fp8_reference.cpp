#include "tests/ops/fp8_reference.hpp"

#include <algorithm>
#include <cmath>

namespace snug::test {
namespace {

constexpr int kFp8Sign = 128;

int largest_fp8_byte(DType dtype) { return dtype == DType::e4m3 ? 0x7e : 0x7b; }

double fp8_value(int byte, DType dtype) {
  const int steps = dtype == DType::e4m3 ? 8 : 4, bias = dtype == DType::e4m3 ? 7 : 15;
  const int exponent = byte % kFp8Sign / steps;
  const double mantissa = static_cast<double>(byte % steps) / steps + (exponent > 0 ? 1 : 0);
  return std::ldexp(byte < kFp8Sign ? mantissa : -mantissa, std::max(exponent, 1) - bias);
}

int nearest_fp8_byte(double x, DType dtype) {
  int byte = 0;
  for (; byte < largest_fp8_byte(dtype); ++byte) {
    const double middle = (fp8_value(byte, dtype) + fp8_value(byte + 1, dtype)) / 2;
    if (std::abs(x) < middle || (std::abs(x) == middle && byte % 2 == 0)) break;
  }
  return byte + (std::signbit(x) ? kFp8Sign : 0);
}

}  // namespace

void define(const op::Maximum<>& o, const NumbersAt& at) {
  const auto [least, most] = std::minmax_element(at(o.x), at(o.x) + o.x.elements());
  *at(o.maximum) = std::max(-*least, *most);
}

void define(const op::Quantize<>& o, const NumbersAt& at) {
  const auto [rows, columns] = o.shape;
  const DType dtype = o.out ? o.out.dtype : o.transposed.dtype;
  const double range = fp8_value(largest_fp8_byte(dtype), dtype);
  const double scale = *at(o.scale) = std::exp2(std::ceil(std::log2(std::max(*at(o.x_maximum), 1e-12) / range)));
  const double* x = at(o.x);
  double *out = at(o.out), *transposed = at(o.transposed);
  for (int64_t i = 0; i < rows * columns; ++i) {
    const int byte = nearest_fp8_byte(x[i] / scale, dtype);
    if (out != nullptr) out[i] = byte;
    if (transposed != nullptr) transposed[i % columns * padded_for_fp8(rows) + i / columns] = byte;
  }
}

void define(const op::Fp8Matmul<>& o, const NumbersAt& at) {
  const int64_t n = o.shape.n, stride = padded_for_fp8(o.shape.k);
  const double *a = at(o.a), *b = at(o.b), *bias = at(o.bias), *addend = at(o.addend);
  const double scale = *at(o.a_scale) * *at(o.b_scale);
  double* out = at(o.out);
  for (int64_t i = 0; i < o.shape.m * n; ++i) {
    double sum = 0;
    for (int64_t k = 0; k < o.shape.k; ++k) {
      sum += fp8_value(static_cast<int>(a[i / n * stride + k]), o.a.dtype) *
             fp8_value(static_cast<int>(b[i % n * stride + k]), o.b.dtype);
    }
    out[i] = scale * sum + (bias != nullptr ? bias[i % n] : 0) + (addend != nullptr ? addend[i] : 0);
  }
}

void define(const op::Fp8MatmulAdd<>& o, const NumbersAt& at) {
  const Span before = o.sum.overwrites ? Span{} : Span(o.sum);
  define(op::Fp8Matmul<>{o.shape, o.a, o.b, o.a_scale, o.b_scale, {}, before, Span(o.sum)}, at);
}

}  // namespace snug::test
