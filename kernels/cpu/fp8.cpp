// FP8 as a card computes it, so that the CPU can serve as the reference: the inputs of a matmul are rounded to FP8, and
// then converted back to fp32 in scratch for the ordinary matmul. That is a little slower than no FP8 at all.
#include "ops/fp8.hpp"

#include <array>
#include <atomic>
#include <cmath>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

namespace snug::cpu {
namespace {

template <Fp8 T>
float scale_for(float maximum) {
  if (!std::isfinite(maximum)) return std::numeric_limits<float>::quiet_NaN();
  return std::ldexp(1.0f, -std::ilogb(Fp8Format<T>::kLargest / std::max(maximum, kLeastFp8Maximum)));
}

// It goes through tiles that stay in L1 while they are written in both directions.
template <Fp8 T>
void quantize(const Machine& machine, const op::Quantize<float>& args) {
  constexpr int64_t kTile = kFp8Multiple;
  const int64_t rows = args.shape.rows, columns = args.shape.columns, padded_rows = padded_for_fp8(rows);
  *args.scale = scale_for<T>(*args.x_maximum);
  const float inverse = 1 / *args.scale;
  T *out = args.out.as<T>(), *transposed = args.transposed.as<T>();

  const auto quantize_tile = [&](int64_t first_row, int64_t first_column) {
    std::array<std::array<T, kTile>, kTile> tile{};
    for (int64_t row = 0; row < std::min(kTile, rows - first_row); ++row) {
      const int64_t first = (first_row + row) * columns + first_column;
      const float* x = args.x + first;
#pragma omp simd
      for (int64_t column = 0; column < kTile; ++column) tile[row][column] = to_fp8<T>(x[column] * inverse);
      if (out != nullptr) std::copy(tile[row].begin(), tile[row].end(), out + first);
    }
    if (transposed == nullptr) return;
    for (int64_t column = 0; column < kTile; ++column) {
      T* to = transposed + (first_column + column) * padded_rows + first_row;
      for (int64_t row = 0; row < kTile; ++row) to[row] = tile[row][column];
    }
  };
  for_each_share(split_rows(machine.threads, padded_rows / kTile, kTile * columns), [&](Share bands) {
    for (int64_t band = bands.begin; band < bands.end; ++band) {
      for (int64_t column = 0; column < columns; column += kTile) quantize_tile(band * kTile, column);
    }
  });
}

void dequantize(const Machine& machine, TypedPointer from, float scale, MatrixShape shape, float* to) {
  std::array<float, 256> values{};
  with_fp8_type(from.dtype, [&]<class T>(T) {
    for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = scale * from_fp8(T{static_cast<uint8_t>(bits)});
  });
  for_each_share(split_rows(machine.threads, shape.rows, shape.columns), [&](Share rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const uint8_t* first = from.as<uint8_t>() + row * padded_for_fp8(shape.columns);
      std::transform(first, first + shape.columns, to + row * shape.columns,
                     [&](uint8_t bits) { return values[bits]; });
    }
  });
}

int64_t floats_for(int64_t rows, int64_t columns) { return round_up(rows * columns, kLineFloats); }

}  // namespace

// The bits of a magnitude order as the number does, with NaN above infinity.
template <>
void run(Context& context, const op::Maximum<float>& args) {
  std::atomic<int32_t> of_all = 0;
  for_each_share(split_elements(context.machine.threads, args.shape.rows * args.shape.columns), [&](Share share) {
    int32_t own = 0;
#pragma omp simd reduction(max : own)
    for (int64_t at = share.begin; at < share.end; ++at)
      own = std::max(own, std::bit_cast<int32_t>(args.x[at]) & 0x7fffffff);
    for (int32_t seen = of_all; seen < own && !of_all.compare_exchange_weak(seen, own);) {
    }
  });
  *args.maximum = std::bit_cast<float>(of_all.load());
}

template <>
void run(Context& context, const op::Quantize<float>& args) {
  with_fp8_type(args.out.data != nullptr ? args.out.dtype : args.transposed.dtype,
                [&]<class T>(T) { quantize<T>(context.machine, args); });
}

template <>
int64_t scratch_bytes(const Machine& machine, const op::Fp8Matmul<>& args) {
  const MatmulShape& s = args.shape;
  return (floats_for(s.m, s.k) + floats_for(s.n, s.k)) * size_of(DType::f32) + scratch_bytes(machine, op::Matmul<>{s});
}

template <>
void run(Context& context, const op::Fp8Matmul<float>& args) {
  const MatmulShape& s = args.shape;
  auto* a = reinterpret_cast<float*>(args.scratch);
  float* b = a + floats_for(s.m, s.k);
  auto* rest = reinterpret_cast<std::byte*>(b + floats_for(s.n, s.k));
  dequantize(context.machine, args.a, *args.a_scale, {s.m, s.k}, a);
  dequantize(context.machine, args.b, *args.b_scale, {s.n, s.k}, b);
  run(context,
      op::Matmul<float>{
          .shape = s, .a = a, .b = b, .bias = args.bias, .addend = args.addend, .out = args.out, .scratch = rest});
}

template <>
void run(Context& context, const op::Fp8MatmulAdd<float>& args) {
  run(context, op::Fp8Matmul<float>{args.shape, args.a, args.b, args.a_scale, args.b_scale, nullptr,
                                    args.sum.overwrites ? nullptr : args.sum.data, args.sum.data, args.scratch});
}

}  // namespace snug::cpu
