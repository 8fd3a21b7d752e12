// A BLIS-style matmul, in slices along k (the depth). The left operand's slice is packed once, and the right operand's
// a block of columns at a time. The microkernel keeps a tile of sums in registers, and multiplies six rows in L1 by
// that block in L2. Rows are gathered during packing, which any fast matmul must do anyway.
// Bound by the FMA units, at 2 * rows * columns * depth operations.
#include "kernels/cpu/blocked_matmul.hpp"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/blocked_matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {
namespace {

using namespace blocked;

// The sums take three quarters of the registers: 24 of AVX-512's 32, and 12 of AVX2's 16.
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;
static_assert(kLeftLines % kTileRows == 0 && kRightLines % kWidestTile == 0 && kWidestTile % kTileColumns == 0);

// Rows lie too far apart for the hardware prefetcher, so each is prefetched this many rows ahead.
constexpr int64_t kRowsAhead = 8;

// to[i * stride + j] = from[j][first + i], for i and j below 4.
HWY_INLINE void transpose_four(const float* const (&from)[4], int64_t first, float* to, int64_t stride) {
  using Four = float __attribute__((vector_size(16)));
  const auto read = [&](int j) HWY_ATTR {
    Four four;
    std::memcpy(&four, from[j] + first, sizeof(four));
    return four;
  };
  const auto write = [&](int i, Four four) HWY_ATTR { std::memcpy(to + i * stride, &four, sizeof(four)); };
  const Four a = read(0), b = read(1), c = read(2), d = read(3);
  const Four ab_low{a[0], b[0], a[1], b[1]}, ab_high{a[2], b[2], a[3], b[3]};
  const Four cd_low{c[0], d[0], c[1], d[1]}, cd_high{c[2], d[2], c[3], d[3]};
  write(0, Four{ab_low[0], ab_low[1], cd_low[0], cd_low[1]});
  write(1, Four{ab_low[2], ab_low[3], cd_low[2], cd_low[3]});
  write(2, Four{ab_high[0], ab_high[1], cd_high[0], cd_high[1]});
  write(3, Four{ab_high[2], ab_high[3], cd_high[2], cd_high[3]});
}

// These two pack `lines` lines of a slice into panels of [depth, kWidth]. The first is for K-major operands.
template <int64_t kWidth>
void transpose_into_panels(Operand slice, int64_t lines, int64_t depth, float* panels) {
  const auto place_of = [=](int64_t line) { return panels + line / kWidth * kWidth * kPackedLine + line % kWidth; };
  const int64_t fast_lines = kWidth % 4 == 0 ? lines / 4 * 4 : 0;
  const int64_t fast_depth = depth / kLineFloats * kLineFloats;
  for (int64_t line = 0; line < fast_lines; line += 4) {
    const float *rows[4], *ahead[4];
    for (int j = 0; j < 4; ++j) {
      rows[j] = slice.row(line + j);
      ahead[j] = slice.row(std::min(line + j + kRowsAhead, lines - 1));
    }
    float* to = place_of(line);
    for (int64_t d = 0; d < fast_depth; d += kLineFloats) {
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) {
        __builtin_prefetch(ahead[j] + d);
        transpose_four(rows, d + 4 * j, to + (d + 4 * j) * kWidth, kWidth);
      }
    }
  }
  for (int64_t line = 0; line < lines; ++line) {
    const float* from = slice.row(line);
    for (int64_t d = line < fast_lines ? fast_depth : 0; d < depth; ++d) place_of(line)[d * kWidth] = from[d];
  }
}

template <int64_t kWidth>
void copy_into_panels(Operand slice, int64_t lines, int64_t depth, float* panels) {
  const int64_t whole = lines / kWidth * kWidth;
  for (int64_t first = 0; first < depth; first += kRowsAhead) {
    const int64_t count = std::min(kRowsAhead, depth - first);
    const float *rows[kRowsAhead], *ahead[kRowsAhead];
    for (int64_t d = 0; d < count; ++d) {
      rows[d] = slice.row(first + d);
      ahead[d] = slice.row(std::min(first + d + kRowsAhead, depth - 1));
    }
    float* to = panels + first * kWidth;
    for (int64_t line = 0; line < whole; line += kWidth, to += kWidth * kPackedLine) {
      for (int64_t d = 0; d < count; ++d) {
        __builtin_prefetch(ahead[d] + line);
        std::memcpy(to + d * kWidth, rows[d] + line, kWidth * sizeof(float));
      }
    }
    for (int64_t d = 0; d < count; ++d) std::copy(rows[d] + whole, rows[d] + lines, to + d * kWidth);
  }
}

// A last, partial panel is filled up with zeros.
template <int64_t kWidth>
void pack_panels(const Operand& slice, int64_t lines, int64_t depth, float* panels) {
  if (lines % kWidth != 0) std::fill_n(panels + lines / kWidth * kWidth * kPackedLine, depth * kWidth, 0.0f);
  (slice.k_major ? transpose_into_panels<kWidth> : copy_into_panels<kWidth>)(slice, lines, depth, panels);
}

// The left operand is read an element at a time, so K-major lines need no transpose.
void pack_lines(const Operand& slice, int64_t lines, int64_t depth, float* packed) {
  for (int64_t line = 0; line < lines; ++line) {
    const float* from = slice.row(line);
    const float* ahead = slice.row(std::min(line + kRowsAhead / 2, lines - 1));
    float* to = packed + line * kPackedLine;
    for_each_slot(0, depth, [=](Slot slot) HWY_ATTR {
      __builtin_prefetch(ahead + slot.offset);
      store(load(from, slot), to, slot);
    });
  }
  std::fill(packed + lines * kPackedLine, packed + round_up(lines, kTileRows) * kPackedLine, 0.0f);
}

// The first `out.rows` and `out.columns` of a tile's sums.
HWY_NOINLINE void store_partial_tile(const float (&sums)[kTileRows][kTileColumns], Result out) {
  for (int64_t row = 0; row < out.rows; ++row) {
    for_each_slot(0, out.columns, [&](Slot slot) HWY_ATTR {
      const Vector sum = load(sums[row], slot);
      store(out.addend != nullptr ? sum + load(out.addend + row * out.addend_stride, slot) : sum,
            out.data + row * out.stride, slot);
    });
  }
}

template <bool kLeftKMajor>
HWY_INLINE void multiply_tile(const float* left, const float* right, int64_t depth, const Result& out) {
  Vector tile[kTileRows][kTileVectors];
#pragma GCC unroll 8
  for (int row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < kTileVectors; ++v) {
      tile[row][v] = splat(0);
      if (v * kLanes % kLineFloats != 0 || row >= out.rows) continue;
      __builtin_prefetch(out.data + row * out.stride + v * kLanes);
      if (out.addend != nullptr) __builtin_prefetch(out.addend + row * out.addend_stride + v * kLanes);
    }
  }
#pragma GCC unroll 4
  for (int64_t d = 0; d < depth; ++d, left += kLeftKMajor ? 1 : kTileRows, right += kTileColumns) {
#pragma GCC unroll 8
    for (int row = 0; row < kTileRows; ++row) {
      const Vector factor = splat(left[kLeftKMajor ? row * kPackedLine : row]);
#pragma GCC unroll 4
      for (int v = 0; v < kTileVectors; ++v) tile[row][v] = hn::MulAdd(factor, load(right, {v * kLanes}), tile[row][v]);
    }
  }

  const bool is_whole = out.rows == kTileRows && out.columns == kTileColumns;
  float sums[kTileRows][kTileColumns];
  float* to = is_whole ? out.data : sums[0];
  const int64_t stride = is_whole ? out.stride : kTileColumns;
  const float* addend = is_whole ? out.addend : nullptr;
  const int64_t addend_stride = out.addend_stride;
#pragma GCC unroll 8
  for (int row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < kTileVectors; ++v) {
      if (addend != nullptr) tile[row][v] = tile[row][v] + load(addend, {row * addend_stride + v * kLanes});
      store(tile[row][v], to, {row * stride + v * kLanes});
    }
  }
  if (!is_whole) store_partial_tile(sums, out);
}

template <bool kLeftKMajor>
HWY_NOINLINE void multiply_packed(const float* left, const float* right, int64_t depth, Result out) {
  constexpr int64_t kPanel = kTileRows * kPackedLine;
  const int64_t share = round_up(kPanel / ceil_div(out.columns, kTileColumns), kLineFloats);
  for (int64_t row = 0; row < out.rows; row += kTileRows, left += kPanel) {
    // Each tile fetches its share of the next panel from L3.
    int64_t fetched = row + kTileRows < out.rows ? 0 : kPanel;
    for (int64_t column = 0; column < out.columns; column += kTileColumns) {
      for (const int64_t end = std::min(fetched + share, kPanel); fetched < end; fetched += kLineFloats) {
        __builtin_prefetch(left + kPanel + fetched);
      }
      multiply_tile<kLeftKMajor>(left, right + column * kPackedLine, depth,
                                 out.part(row, column, kTileRows, kTileColumns));
    }
  }
}

}  // namespace

// A band has up to kLeftLines rows.
void multiply_band(const blocked::Matmul& band, float* packed) {
  const bool k_major = band.left.k_major;
  Result out = band.out;
  float* right = packed + packed_left_floats(out.rows);
  // With a depth of 0 the loop still runs once to write the result, unless the addend is the result itself.
  for (int64_t first = 0; first < band.depth || out.addend != out.data; first += kSlice) {
    const int64_t depth = std::min(kSlice, band.depth - first);
    if (k_major) {
      pack_lines(band.left.from(0, first), out.rows, depth, packed);
    } else {
      pack_panels<kTileRows>(band.left.from(0, first), out.rows, depth, packed);
    }
    for (int64_t column = 0; column < out.columns; column += kRightLines) {
      const Result block = out.part(0, column, out.rows, kRightLines);
      pack_panels<kTileColumns>(band.right.from(column, first), block.columns, depth, right);
      (k_major ? multiply_packed<true> : multiply_packed<false>)(packed, right, depth, block);
    }
    out.addend = out.data;
    out.addend_stride = out.stride;
  }
}

bool is_avx2() { return HWY_TARGET == HWY_AVX2; }

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(multiply_band);
HWY_EXPORT(is_avx2);

void blocked::multiply(const Matmul& matmul, float* packed) {
  const int64_t rows = matmul.out.rows;
  if (rows == 0) return;
  const int64_t band_rows = round_up(ceil_div(rows, ceil_div(rows, kLeftLines)), kTileRows);
  for (int64_t row = 0; row < rows; row += band_rows) {
    HWY_DYNAMIC_DISPATCH(multiply_band)(matmul.part(row, 0, band_rows, matmul.out.columns), packed);
  }
}

bool blocked::is_faster_than_onednn() { return HWY_DYNAMIC_DISPATCH(is_avx2)(); }

}  // namespace snug::cpu
#endif
