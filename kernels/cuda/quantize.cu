// out = x / scale in FP8, and its transpose, from one read of x; and the maximum of a tensor whose writer cannot take
// it.
//
// A thread takes 16 rows of 8 columns and transposes them in its registers, so there is no shared memory. A warp is 4
// threads down and 8 across, which makes every load and store whole sectors, and a block is 2 x 2 warps. Bound by
// memory: 2 bytes an element in, and 1 out for each copy.
//
// The rounding is integer arithmetic, because sm_89 runs the code that is compiled for sm_80, which has no conversion
// to FP8.
#include "kernels/cuda/maximum.cuh"
#include "ops/fp8.hpp"

namespace snug::cuda {
namespace {

constexpr int kInFlight = 4;

__global__ void __launch_bounds__(kBlockThreads) maximum_kernel(op::Maximum<Bf16> args) {
  RunningMaximum maximum;
  for_each_span<kBf16Pack, kInFlight>(
      whole_grid(), args.shape.rows * args.shape.columns, [&](auto at) { return load(args.x, at); },
      [&](auto, const auto& x) { maximum.note(x); });
  maximum.finish(args.maximum);
}

constexpr int kThreadRows = kFp8Multiple, kThreadColumns = kBf16Pack;
constexpr int kLanesAcross = 8, kWarpsAcross = 2;
constexpr int kTile = 128;
constexpr int kTileThreads = kTile * kTile / (kThreadRows * kThreadColumns);

// What x is multiplied by: the power of two at or below largest / maximum.
template <class T>
__device__ float inverse_scale(float maximum) {
  const float exact = __fdiv_rn(Fp8Format<T>::kLargest, fmaxf(maximum, kLeastFp8Maximum));
  return __uint_as_float(isfinite(maximum) ? __float_as_uint(exact) & 0x7f800000 : 0x7fffffff);
}

// The FP8 magnitude of x, in the top byte. The multiplication gives the exponent FP8's bias, and makes FP8's subnormals
// fp32's. It is exact for a number that came from bf16, unless that rounds to zero anyway.
template <class T>
__device__ uint32_t round_magnitude(float x) {
  using F = Fp8Format<T>;
  const float rebiased = __fmul_rn(fminf(fabsf(x), F::kLargest), __uint_as_float(F::kBias << 23));
  const uint32_t bits = __float_as_uint(rebiased) << (24 - F::kDroppedBits);
  return isnan(x) ? F::kNan << 24 : bits + 0x7fffff + (bits >> 24 & 1);
}

// Four elements, from two pairs of bf16.
template <class T>
__device__ uint32_t round_four(uint32_t first, uint32_t second, float inverse) {
  const auto round_pair = [&](uint32_t pair) {
    const Bf16s<2> x{{pair}};
    return __byte_perm(round_magnitude<T>(x[0] * inverse), round_magnitude<T>(x[1] * inverse), 0x0073);
  };
  const uint32_t signs = __byte_perm(first, second, 0x7531) & 0x80808080;
  return __byte_perm(round_pair(first), round_pair(second), 0x5410) | signs;
}

// Byte `column` of each of four rows. Calls for neighbouring columns share the first two instructions.
__device__ uint32_t column_of(const uint32_t* rows, int column) {
  const uint32_t interleave = column < 2 ? 0x5140 : 0x7362;
  return __byte_perm(__byte_perm(rows[0], rows[1], interleave), __byte_perm(rows[2], rows[3], interleave),
                     column % 2 == 0 ? 0x5410 : 0x7632);
}

template <class T>
__global__ void __launch_bounds__(kTileThreads) quantize_kernel(op::Quantize<Bf16> args, unsigned tiles_across) {
  const int64_t rows = args.shape.rows, columns = args.shape.columns;
  const int lane = threadIdx.x % kLanes, warp = threadIdx.x / kLanes;
  const int down = warp / kWarpsAcross * (kLanes / kLanesAcross) + lane / kLanesAcross;
  const int across = warp % kWarpsAcross * kLanesAcross + lane % kLanesAcross;
  const int64_t first_row = int64_t{blockIdx.x / tiles_across} * kTile + down * kThreadRows;
  const int64_t first_column = int64_t{blockIdx.x % tiles_across} * kTile + across * kThreadColumns;
  if (first_row >= rows || first_column >= columns) return;
  const int64_t first = first_row * columns + first_column;
  const int own_rows = min(rows - first_row, int64_t{kThreadRows});

  Bf16s<kThreadColumns> x[kThreadRows] = {};
#pragma unroll
  for (int row = 0; row < kThreadRows; ++row) {
    if (row < own_rows) x[row] = load(args.x, Span<kThreadColumns>{first + row * columns});
  }
  const float inverse = inverse_scale<T>(*args.x_maximum);
  if (first == 0) *args.scale = __frcp_rn(inverse);

  auto* out = static_cast<T*>(args.out.data);
  uint32_t halves[2][kThreadRows];  // of each row, the first four columns and the last four
#pragma unroll
  for (int row = 0; row < kThreadRows; ++row) {
    halves[0][row] = round_four<T>(x[row].pairs[0], x[row].pairs[1], inverse);
    halves[1][row] = round_four<T>(x[row].pairs[2], x[row].pairs[3], inverse);
    if (out != nullptr && row < own_rows)
      store_whole(out + first + row * columns, uint2{halves[0][row], halves[1][row]});
  }

  auto* transposed = static_cast<T*>(args.transposed.data);
  if (transposed == nullptr) return;
  const int64_t padded_rows = (rows + kThreadRows - 1) / kThreadRows * kThreadRows;
#pragma unroll
  for (int column = 0; column < kThreadColumns; ++column) {
    const auto four_rows = [&](int row) { return column_of(&halves[column / 4][row], column % 4); };
    store_whole(transposed + (first_column + column) * padded_rows + first_row,
                uint4{four_rows(0), four_rows(4), four_rows(8), four_rows(12)});
  }
}

}  // namespace

template <>
void run(Context& context, const op::Maximum<Bf16>& args) {
  constexpr int kBlocksPerMultiprocessor = 8;
  clear_maximum(context, args.maximum);
  launch(context, "taking a maximum", maximum_kernel,
         grid_size(args.shape.rows * args.shape.columns, kBf16Pack * kInFlight,
                   kBlocksPerMultiprocessor * context.multiprocessors),
         kBlockThreads, args);
}

template <>
void run(Context& context, const op::Quantize<Bf16>& args) {
  const DType dtype = args.out.data != nullptr ? args.out.dtype : args.transposed.dtype;
  const unsigned tiles_across = ceil_div(args.shape.columns, kTile);
  launch(context, "rounding to FP8", dtype == DType::e4m3 ? quantize_kernel<E4m3> : quantize_kernel<E5m2>,
         ceil_div(args.shape.rows, kTile) * tiles_across, kTileThreads, args, tiles_across);
}

}  // namespace snug::cuda
