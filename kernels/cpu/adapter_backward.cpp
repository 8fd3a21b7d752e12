// For each adapter, with its own columns of d_out and its own B:  d_low = scale * d_out * B, and
// d_stacked += scale * transpose(d_out) * low.
//
// A thread takes a share of the rows, a chunk at a time, so the second matmul finds the chunk in its cache. Vectors run
// along the rank, and d_out is broadcast from where it lies. Each thread sums its own part of d_stacked in scratch, and
// the parts are added in a fixed order. Bound by the FMA units, at 4 * rows * columns * rank operations.
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/lora.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/adapter_backward.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace snug::cpu::HWY_NAMESPACE {

// out[line, width] += the sum over d of left[line * line_stride + d * depth_stride] * right[d, width]. `width` is a
// multiple of kLineFloats.
void add_thin_matmul(const float* left, int64_t line_stride, int64_t depth_stride, const float* right, int64_t lines,
                     int64_t depth, int64_t width, float* out) {
  constexpr int kLines = 8;  // as many independent sums as keep the FMA units busy
  for (int64_t first = 0; first < lines; first += kLines) {
    const int64_t count = std::min<int64_t>(kLines, lines - first);
    const float* rows[kLines];
    for (int64_t i = 0; i < kLines; ++i) rows[i] = left + (first + std::min(i, count - 1)) * line_stride;
    for (int64_t column = 0; column < width; column += kLanes) {
      Vector sums[kLines];
#pragma GCC unroll 8
      for (Vector& sum : sums) sum = splat(0);
      for (int64_t d = 0; d < depth; ++d) {
        const Vector factor = load(right, {d * width + column});
#pragma GCC unroll 8
        for (int i = 0; i < kLines; ++i) sums[i] = hn::MulAdd(splat(rows[i][d * depth_stride]), factor, sums[i]);
      }
#pragma GCC unroll 8
      for (int i = 0; i < kLines; ++i) {
        const Slot slot{(first + i) * width + column};
        if (i < count) store(sums[i] + load(out, slot), out, slot);
      }
    }
  }
}

}  // namespace snug::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace snug::cpu {

HWY_EXPORT(add_thin_matmul);

namespace {

constexpr int64_t kChunkRows = 32;

// The scratch holds one adapter's B, and for each thread its part of d_stacked and a chunk each of low and d_low. All
// have rows of `width`: the rank, padded to whole vectors.
struct Layout {
  Layout(const Machine& machine, const AdapterShape& shape)
      : split{machine.threads, shape.rows, kChunkRows},
        width(round_up(shape.rank, kLineFloats)),
        matrix(*std::max_element(std::begin(shape.count), std::end(shape.count)) * width) {}

  int64_t start_of(int share) const { return matrix + share * (matrix + 2 * kChunkRows * width); }

  Split split;
  int64_t width;
  int64_t matrix;  // the floats of the largest B
};

void pad_rows(const float* from, int64_t stride, int64_t rows, int64_t rank, int64_t width, float* to) {
  for (int64_t row = 0; row < rows; ++row, to += width)
    std::fill(std::copy_n(from + row * stride, rank, to), to + width, 0.0f);
}

void run_adapter(const Machine& machine, const op::AdapterBackward<float>& args, int64_t block, int64_t first_row) {
  const AdapterShape& shape = args.shape;
  const Layout layout(machine, shape);
  const int64_t rank = shape.rank, ranks = shape.blocks * rank, width = layout.width, columns = shape.count[block];
  auto* const scratch = reinterpret_cast<float*>(args.scratch);
  const auto add_matmul = [](auto... arguments) { HWY_DYNAMIC_DISPATCH(add_thin_matmul)(arguments...); };
  pad_rows(args.stacked + first_row * rank, rank, columns, rank, width, scratch);

  for_each_share(layout.split, [&](Share share) {
    float* sums = scratch + layout.start_of(share.index);
    float *low = sums + layout.matrix, *d_low = low + kChunkRows * width;
    std::fill_n(sums, columns * width, 0.0f);
    for (int64_t first = share.begin; first < share.end; first += kChunkRows) {
      const int64_t rows = std::min(kChunkRows, share.end - first), corner = first * ranks + block * rank;
      const float* d_out = args.d_out + first * shape.columns + shape.first[block];
      std::fill_n(d_low, rows * width, 0.0f);
      add_matmul(d_out, shape.columns, 1, scratch, rows, columns, width, d_low);
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t i = 0; i < rank; ++i) args.d_low[corner + row * ranks + i] = shape.scale * d_low[row * width + i];
      }
      pad_rows(args.low + corner, ranks, rows, rank, width, low);
      add_matmul(d_out, 1, shape.columns, low, columns, rows, width, sums);
    }
  });

  float* d_b = args.d_stacked + first_row * rank;
  for_each_share(split_rows(machine.threads, columns, rank), [&](Share share) {
    for (int part = 0; part < layout.split.shares(); ++part) {
      const float* sums = scratch + layout.start_of(part);
      for (int64_t column = share.begin; column < share.end; ++column) {
        for (int64_t i = 0; i < rank; ++i) d_b[column * rank + i] += shape.scale * sums[column * width + i];
      }
    }
  });
}

}  // namespace

template <>
int64_t scratch_bytes(const Machine& machine, const op::AdapterBackward<>& args) {
  const Layout layout(machine, args.shape);
  return layout.start_of(layout.split.shares()) * size_of(DType::f32);
}

template <>
void run(Context& context, const op::AdapterBackward<float>& args) {
  int64_t first_row = 0;  // of the adapter's B
  for (int64_t block = 0; block < args.shape.blocks; ++block) {
    run_adapter(context.machine, args, block, first_row);
    first_row += args.shape.count[block];
  }
}

}  // namespace snug::cpu
#endif
