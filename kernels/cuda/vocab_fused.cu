// logits = hidden * transpose(weight), and log_sum_exp = log(sum(exp(logits))) over each row's real columns.
//
// A block makes 128 x 128 logits (block_matmul.cuh). The finished tile passes through shared memory as bf16: from
// there it is stored, and each thread takes one row's maximum and sum of exponentials. A second kernel merges those
// over the tiles. Bound by the tensor cores, at 2 * rows * padded_vocab * width FLOPs.
#include <cfloat>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/block_matmul.cuh"
#include "kernels/cuda/ptx/tile_launch.cuh"
#include "kernels/cuda/vocab_tiles.cuh"
#include "ops/vocab.hpp"

namespace snug::cuda {
namespace {

using namespace block_matmul;
static_assert(kTile == kVocabMultiple);

constexpr int kMergeWarps = 16;
constexpr int kMergeThreads = kMergeWarps * kLanes;

template <int kStages>
union ProjectShared {
  Pipeline<KMajor, KMajor, kStages> pipeline;
  SharedTile<kTile, kTile> logits;
};

template <bool kAligned, int kStages>
__global__ __launch_bounds__(kThreads, 2) void vocab_project(op::VocabStatistics<Bf16> args, BandedOrder order) {
  auto& shared = shared_memory<ProjectShared<kStages>>();
  const int rows = args.shape.rows, width = args.shape.width, padded_vocab = args.shape.padded_vocab;
  const BandedOrder::Place place = order.place();
  const int first_row = place.line * kTile, first_column = place.step * kTile;
  const WarpCorner corner = warp_corner();

  using Input = GlobalTile<const Bf16, kAligned>;
  const Input hidden = Input{args.hidden, width, rows, width}.from(first_row);
  const Input weight = Input{args.weight + int64_t{first_column} * width, width, kTile, width};
  Sums logits = shared.pipeline.multiply(corner, width, [&](KMajor& left, KMajor& right, int first) {
    left.load_async<kThreads>(hidden.from(0, first));
    right.load_async<kThreads>(weight.from(0, first));
  });

  shared.logits.put(logits.rounded(), corner.row, corner.column);
  __syncthreads();
  shared.logits.template store<kThreads>(
      GlobalTile<Bf16, true>{args.logits + first_column, padded_vocab, rows, kTile}.from(first_row));

  static_assert(kThreads == kTile);
  sum_tile_row(args, place.step, first_row + threadIdx.x,
               [&](int column) { return *shared.logits.chunk(0, column, threadIdx.x, 0); });
}

// A lane has a row, and the warps share out its tiles.
__global__ __launch_bounds__(kMergeThreads) void vocab_join_tiles(op::VocabStatistics<Bf16> args, int tiles,
                                                                  bool skips_rows) {
  __shared__ ScaledSum of_warp[kMergeWarps][kLanes];
  const int64_t rows = args.shape.rows, row = int64_t{blockIdx.x} * kLanes + lane_index();
  const auto* of_tile = reinterpret_cast<const ScaledSum*>(args.scratch);

  const int warp = warp_index();
  ScaledSum total{-FLT_MAX, 0};
  if (row < rows && !(skips_rows && args.targets[row] == kNoTarget)) {
#pragma unroll 4
    for (int tile = warp; tile < tiles; tile += kMergeWarps) total.add(of_tile[tile * rows + row]);
  }
  of_warp[warp][lane_index()] = total;
  __syncthreads();
  if (warp > 0 || row >= rows) return;

  for (int other = 1; other < kMergeWarps; ++other) total.add(of_warp[other][lane_index()]);
  const int32_t target = args.targets[row];
  args.log_sum_exp[row] = target == kNoTarget ? 0 : fmaf(total.exponent, kLn2, logf(total.sum));
  args.target_logit[row] = target_logit_of(args, row, target);
}

void project_vocab_sm80(Context& context, const op::VocabStatistics<Bf16>& args) {
  const VocabShape& shape = args.shape;
  const BandedOrder order(ceil_div(shape.rows, kTile), shape.padded_vocab / kTile, kVocabBand);
  with_stages(context.machine, [&]<int kStages>(std::integral_constant<int, kStages>) {
    launch_tiles<ProjectShared<kStages>>(
        context, "projecting onto the vocab",
        shape.width % kBf16Pack == 0 ? vocab_project<true, kStages> : vocab_project<false, kStages>, order.blocks(),
        kThreads, args, order);
  });
}

}  // namespace

void vocab_statistics_fused(Context& context, const op::VocabStatistics<Bf16>& args) {
  const VocabShape& shape = args.shape;
  const bool skips_rows = shape.kernel == kSkipsRows;
  op::VocabStatistics<Bf16> projected = args;
  if (skips_rows) {
    projected = project_vocab_skipping(context, args);
  } else {
    (shape.kernel.family == KernelVariant::Family::sm90 ? project_vocab_sm90 : project_vocab_sm80)(context, args);
  }
  launch(context, "merging the vocab's statistics", vocab_join_tiles, ceil_div(shape.rows, kLanes), kMergeThreads,
         projected, static_cast<int>(ceil_div(shape.vocab, kTile)), skips_rows);
}

}  // namespace snug::cuda
