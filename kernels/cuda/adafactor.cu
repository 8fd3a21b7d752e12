// Adafactor as torch.optim.Adafactor has it. With g the clipped gradient, and R and C running averages of g^2 along
// each row and down each column:
//   V = R C / max(mean(R), eps), or C for a vector;  U = g / sqrt(max(V, eps^2))
//   p = p * (1 - lr * decay) - max(1e-3, rms(p)) * relative_step * U / max(1, rms(U))
//
// Three passes over the same tiles (adafactor_tiles.cuh), each bound by memory: 8 bytes a parameter for the sums, 4 for
// the squares of U, 14 to apply it. Tiles leave partial sums in scratch, which a small kernel adds in a fixed order.
// A matrix takes six launches. A vector is small enough for one block, which needs no partial sums, and takes three.
#include <cfloat>

#include "kernels/cuda/adafactor_tiles.cuh"
#include "kernels/cuda/clipping.cuh"
#include "kernels/cuda/launch.cuh"
#include "ops/optimizer.hpp"

namespace snug::cuda {
namespace {

constexpr float kEpsilon = FLT_EPSILON;
constexpr float kLeastWeightRms = 1e-3F;
constexpr int kResidentBlocks = 2;
constexpr int kLineThreads = 1024;  // of a block that takes a whole vector, or all the averages of one kind
constexpr int kLineInFlight = 4;

template <int N>
struct Parameters {
  Floats<N> gradient, master;
};

template <int N, class Args>
__device__ Parameters<N> load_parameters(const Args& args, Span<N> at) {
  return {load(args.gradient, at), load(args.master, at)};
}

__device__ int64_t last_statistic(const AdafactorShape& shape) { return shape.rows + shape.columns; }

__device__ float inverse_deviation(float variance) { return rsqrtf(fmaxf(variance, kEpsilon * kEpsilon)); }

// make() is called by the block's first thread, and all get the result.
template <class Make>
__device__ auto once_for_block(Make make) {
  __shared__ decltype(make()) value;
  if (thread_in_block() == 0) value = make();
  __syncthreads();
  return value;
}

// ---- The sums

struct Partials {
  float* of_rows;     // [strips, padded_rows]
  float* of_columns;  // [slabs, columns]
  float* of_master;   // [slabs, strips]
};

template <int N>
__global__ void __launch_bounds__(kTileThreads, kResidentBlocks)
    adafactor_sums_kernel(op::AdafactorSums<Bf16> args, AdafactorTiles tiles, Partials partials) {
  Floats<N> of_columns[kLaneSpans<N>] = {};
  float of_master = 0;
  for_each_group(tiles, [&](int64_t group) {
    Floats<kGroupRows> of_rows{};
    float of_group = 0;
    const auto fetch = [&](Span<N> at) { return load_parameters(args, at); };
    for_each_span_of_group<N, N == 1 ? 1 : 2>(args.shape, tiles, group, fetch,
                                              [&](int row, int span, Span<N>, const Parameters<N>& p) {
#pragma unroll
                                                for (int i = 0; i < N; ++i) {
                                                  of_rows[row] += p.gradient[i] * p.gradient[i];
                                                  of_columns[span][i] += p.gradient[i] * p.gradient[i];
                                                  of_group += p.master[i] * p.master[i];
                                                }
                                              });
    of_master += of_group;
    of_rows = sum_team(of_rows);
    if (threadIdx.x == 0) store(partials.of_rows + blockIdx.x * tiles.padded_rows, Span<kGroupRows>{group}, of_rows);
  });

#pragma unroll
  for (int span = 0; span < kLaneSpans<N>; ++span) {
    const int64_t first = strip_start() + span * kLanes * N;
    float* partial = partials.of_columns + blockIdx.y * args.shape.columns + first;
    sum_across_teams<kTileThreads>(of_columns[span], args.shape.columns - first,
                                   [&](Span<N> at, const Floats<N>& sums) { store(partial, at, sums); });
  }
  of_master = sum_tile(of_master);
  if (thread_in_block() == 0) partials.of_master[tile_index()] = of_master;
}

// Called by a block of kTileWarps warps. Only its first thread gets the sum.
__device__ float add_tile_partials(const float* partials, const AdafactorTiles& tiles) {
  float sum = 0;
#pragma unroll 4
  for (int64_t tile = thread_in_block(); tile < tiles.slabs * tiles.strips; tile += kTileThreads) sum += partials[tile];
  return sum_tile(sum);
}

// Each lane has one statistic, whose partial sums are divided among the warps. The last block takes master^2.
__global__ void __launch_bounds__(kTileThreads)
    adafactor_add_sums_kernel(op::AdafactorSums<Bf16> args, AdafactorTiles tiles, Partials partials) {
  const AdafactorShape& shape = args.shape;
  if (blockIdx.x == gridDim.x - 1) {
    const float sum = add_tile_partials(partials.of_master, tiles);
    if (thread_in_block() == 0) args.sums[last_statistic(shape)] = sum;
    return;
  }
  const int64_t first = int64_t{blockIdx.x} * kLanes;
  const int64_t row = first + threadIdx.x - tiles.first_row;
  const int64_t column = first + threadIdx.x - shape.rows;
  const bool is_row = row >= 0 && row < tiles.rows;
  const bool is_column = column >= 0 && column < shape.columns;
  const float* partial = is_row ? partials.of_rows + row : partials.of_columns + column;
  const int64_t stride = is_row ? tiles.padded_rows : shape.columns;
  const int64_t parts = is_row ? tiles.strips : is_column ? tiles.slabs : 0;
  Floats<1> sum{};
#pragma unroll 4
  for (int64_t part = threadIdx.y; part < parts; part += kTileWarps) sum[0] += partial[part * stride];
  sum_across_teams<kTileThreads>(sum, last_statistic(shape) - first,
                                 [&](Span<1> at, Floats<1> total) { store(args.sums + first, at, total); });
}

__global__ void __launch_bounds__(kLineThreads) adafactor_vector_sums_kernel(op::AdafactorSums<Bf16> args) {
  const AdafactorShape& shape = args.shape;
  for (int64_t i = threadIdx.x; i < shape.columns; i += kLineThreads) {
    if (i < shape.first || i >= shape.first + shape.count) args.sums[i] = 0;
  }
  float sum = 0;
  const auto fetch = [&](auto at) { return load_parameters(args, at); };
  for_each_span<kFloatPack, 1>(whole_block(), shape.count, fetch, [&]<int N>(Span<N> at, const Parameters<N>& p) {
    store(args.sums + shape.first, at, map(at, [&](int i) { return p.gradient[i] * p.gradient[i]; }));
#pragma unroll
    for (int i = 0; i < N; ++i) sum += p.master[i] * p.master[i];
  });
  sum = sum_team(sum);
  if (threadIdx.x == 0) args.sums[shape.columns] = sum;
}

// ---- The averages, and the squares of the update

struct Averaging {
  bool is_finite;
  float clip, weight;
};

__device__ Averaging read_averaging(const op::AdafactorAverages<Bf16>& args) {
  return once_for_block([&] {
    const StepTotals totals = *args.totals;
    return Averaging{is_finite(totals), clip_factor(totals, args.settings.clip), args.scalars->average_weight};
  });
}

// Moves `count` averages from `first` toward the means of their `terms` clipped squares. Returns this thread's total.
template <int kPack>
__device__ float blend(const op::AdafactorAverages<Bf16>& args, const Averaging& step, int64_t first, int64_t count,
                       int64_t terms) {
  const float scale = step.clip / terms;
  float total = 0;
  const auto fetch = [&](auto at) {
    const auto sums = load(args.sums + first, at);
    const auto old = load(args.averages + first, at);
    return map(at, [&](int i) { return old[i] + step.weight * (sums[i] * step.clip * scale - old[i]); });
  };
  for_each_span<kPack, kLineInFlight>(whole_block(), count, fetch, [&]<int N>(Span<N> at, const Floats<N>& blended) {
    store(args.averages + first, at, blended);
#pragma unroll
    for (int i = 0; i < N; ++i) total += blended[i];
  });
  return total;
}

// One block for the rows, and one for the columns, which may start anywhere.
__global__ void __launch_bounds__(kLineThreads) adafactor_averages_kernel(op::AdafactorAverages<Bf16> args) {
  const AdafactorShape& shape = args.shape;
  const Averaging step = read_averaging(args);
  if (!step.is_finite) return;
  if (blockIdx.x == 0) {
    const float total = sum_team(blend<kFloatPack>(args, step, 0, shape.rows, shape.columns));
    if (threadIdx.x == 0) args.averages[last_statistic(shape)] = total / shape.rows;
  } else {
    blend<1>(args, step, shape.rows, shape.columns, shape.rows);
  }
}

__global__ void __launch_bounds__(kLineThreads) adafactor_vector_averages_kernel(op::AdafactorAverages<Bf16> args) {
  const AdafactorShape& shape = args.shape;
  const Averaging step = read_averaging(args);
  float sum = 0;
  if (step.is_finite) {
    blend<kFloatPack>(args, step, 0, shape.columns, 1);
    if (threadIdx.x == 0) args.averages[shape.columns] = 0;
    __syncthreads();
    const auto fetch = [&](auto at) {
      const auto gradient = load(args.gradient, at);
      const auto variance = load(args.averages + shape.first, at);
      return map(at, [&](int i) { return gradient[i] * step.clip * inverse_deviation(variance[i]); });
    };
    for_each_span<kFloatPack, 1>(whole_block(), shape.count, fetch, [&]<int N>(Span<N>, const Floats<N>& update) {
#pragma unroll
      for (int i = 0; i < N; ++i) sum += update[i] * update[i];
    });
  }
  sum = sum_team(sum);
  if (threadIdx.x == 0) *args.update_squares = sum;
}

// Calls use(at, fetch(at), 1 / sqrt(max(V, eps^2))) over the block's tile.
template <int N, int kInFlight, class Fetch, class Use>
__device__ void for_each_span_with_scale(const AdafactorShape& shape, const AdafactorTiles& tiles,
                                         const float* averages, Fetch fetch, Use use) {
  static_assert(kStripColumns == kTileThreads);
  __shared__ alignas(sizeof(Floats<N>)) float of_strip[kStripColumns];
  const int64_t column = strip_start() + thread_in_block();
  of_strip[thread_in_block()] = column < shape.columns ? averages[shape.rows + column] : 0;
  // The barrier in once_for_block also makes of_strip visible.
  const float row_scale = once_for_block([&] { return 1 / fmaxf(averages[last_statistic(shape)], kEpsilon); });
  Floats<N> of_columns[kLaneSpans<N>];
#pragma unroll
  for (int span = 0; span < kLaneSpans<N>; ++span) of_columns[span] = load(of_strip, Span<N>{column_in_strip<N>(span)});

  for_each_group(tiles, [&](int64_t group) {
    const int64_t own_row = tiles.first_row + group + threadIdx.x % kGroupRows;
    const float own = own_row < shape.rows ? averages[own_row] * row_scale : 1;  // a vector has no rows
    const auto of_rows = map(Span<kGroupRows>{}, [&](int row) { return __shfl_sync(kAllLanes, own, row); });
    for_each_span_of_group<N, N == 1 ? 1 : kInFlight>(
        shape, tiles, group, fetch, [&](int row, int span, Span<N> at, const auto& fetched) {
          use(at, fetched, map(at, [&](int i) { return inverse_deviation(of_rows[row] * of_columns[span][i]); }));
        });
  });
}

template <int N>
__global__ void __launch_bounds__(kTileThreads, kResidentBlocks)
    adafactor_squares_kernel(op::AdafactorAverages<Bf16> args, AdafactorTiles tiles) {
  const Averaging step = read_averaging(args);
  Floats<N> sums{};
  if (step.is_finite) {
    const auto fetch = [&](Span<N> at) { return load(args.gradient, at); };
    for_each_span_with_scale<N, 4>(
        args.shape, tiles, args.averages, fetch, [&](Span<N> at, const Floats<N>& gradient, const Floats<N>& scale) {
          const Floats<N> update = map(at, [&](int i) { return gradient[i] * step.clip * scale[i]; });
          sums += map(at, [&](int i) { return update[i] * update[i]; });
        });
  }
#pragma unroll
  for (int i = 1; i < N; ++i) sums[0] += sums[i];
  const float sum = sum_tile(sums[0]);
  if (thread_in_block() == 0) reinterpret_cast<float*>(args.scratch)[tile_index()] = sum;
}

__global__ void __launch_bounds__(kTileThreads)
    adafactor_add_squares_kernel(op::AdafactorAverages<Bf16> args, AdafactorTiles tiles) {
  const float sum = add_tile_partials(reinterpret_cast<const float*>(args.scratch), tiles);
  if (thread_in_block() == 0) *args.update_squares = sum;
}

// ---- The update

struct Applying {
  bool is_finite;
  float shrink, size;  // the step size includes the clip factor
};

__device__ Applying read_applying(const op::AdafactorApply<Bf16>& args, float elements) {
  const StepTotals totals = *args.totals;
  const float weight_rms = fmaxf(sqrtf(args.sums[last_statistic(args.shape)] / elements), kLeastWeightRms);
  const float update_rms = fmaxf(sqrtf(*args.update_squares / elements), 1);
  return {.is_finite = is_finite(totals),
          .shrink = static_cast<float>(1 - args.scalars->lr * args.settings.weight_decay),
          .size = weight_rms * args.scalars->relative_step / update_rms * clip_factor(totals, args.settings.clip)};
}

template <int N>
__global__ void __launch_bounds__(kTileThreads, kResidentBlocks)
    adafactor_apply_kernel(op::AdafactorApply<Bf16> args, AdafactorTiles tiles, float elements) {
  const Applying step = once_for_block([&] { return read_applying(args, elements); });
  if (!step.is_finite) return;
  const auto fetch = [&](Span<N> at) { return load_parameters(args, at); };
  for_each_span_with_scale<N, 2>(
      args.shape, tiles, args.averages, fetch, [&](Span<N> at, const Parameters<N>& p, const Floats<N>& scale) {
        const auto master =
            map(at, [&](int i) { return p.master[i] * step.shrink - step.size * (p.gradient[i] * scale[i]); });
        store(args.master, at, master);
        if (args.rounded != nullptr) store(args.rounded, at, master);
      });
}

// Launches a block per tile, if any. Uses `packed` if no 16-byte pack crosses the end of a row or of the range.
template <class Kernel, class Args, class... Rest>
void launch_tiles(const Context& context, const char* doing, Kernel packed, Kernel single, const Args& args,
                  const AdafactorTiles& tiles, const Rest&... rest) {
  if (tiles.slabs == 0) return;
  const bool is_packed = args.shape.columns % kFloatPack == 0 && args.shape.count % kFloatPack == 0;
  launch(context, doing, is_packed ? packed : single, dim3(tiles.strips, tiles.slabs), dim3(kLanes, kTileWarps), args,
         tiles, rest...);
}

}  // namespace

template <>
void run(Context& context, const op::AdafactorSums<Bf16>& args) {
  const AdafactorShape& shape = args.shape;
  const char* doing = "summing squares for Adafactor";
  if (shape.rows == 0) return launch(context, doing, adafactor_vector_sums_kernel, 1, kLineThreads, args);
  const AdafactorTiles tiles(shape);
  auto* scratch = reinterpret_cast<float*>(args.scratch);
  const Partials partials{scratch, scratch + tiles.row_partials, scratch + tiles.row_partials + tiles.column_partials};
  launch_tiles(context, doing, adafactor_sums_kernel<kFloatPack>, adafactor_sums_kernel<1>, args, tiles, partials);
  launch(context, doing, adafactor_add_sums_kernel, ceil_div(shape.rows + shape.columns, kLanes) + 1,
         dim3(kLanes, kTileWarps), args, tiles, partials);
}

template <>
void run(Context& context, const op::AdafactorAverages<Bf16>& args) {
  const char* doing = "updating Adafactor's averages";
  if (args.shape.rows == 0) return launch(context, doing, adafactor_vector_averages_kernel, 1, kLineThreads, args);
  const AdafactorTiles tiles(args.shape);
  launch(context, doing, adafactor_averages_kernel, 2, kLineThreads, args);
  launch_tiles(context, doing, adafactor_squares_kernel<kFloatPack>, adafactor_squares_kernel<1>, args, tiles);
  launch(context, doing, adafactor_add_squares_kernel, 1, dim3(kLanes, kTileWarps), args, tiles);
}

template <>
void run(Context& context, const op::AdafactorApply<Bf16>& args) {
  launch_tiles(context, "launching Adafactor", adafactor_apply_kernel<kFloatPack>, adafactor_apply_kernel<1>, args,
               AdafactorTiles(args.shape), static_cast<float>(args.shape.elements()));
}

}  // namespace snug::cuda
