// The three matmuls of vocab.cu, on the rows that have a target alone.
//
// cuBLASLt takes no size from device memory, and a CUDA graph fixes each grid. So a first kernel lists those rows, and
// the matmuls are snug's own (block_matmul.cuh): a block gathers 128 listed rows as it copies them to shared memory, or
// ends at once if the list is too short to reach it. Every tensor keeps its rows in place, so either op can be paired
// with any variant of the other. Bound by the tensor cores, at 2 * listed rows * padded_vocab * width FLOPs a matmul.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/block_matmul.cuh"
#include "kernels/cuda/ptx/row_gather.cuh"
#include "kernels/cuda/ptx/tile_launch.cuh"
#include "kernels/cuda/vocab_layout.hpp"
#include "kernels/cuda/vocab_tiles.cuh"
#include "ops/experts.hpp"

namespace snug::cuda {
namespace {

using namespace block_matmul;
using Matrix = GlobalTile<const Bf16, true>;

struct RowList {
  int32_t* rows;    // first those that have a target, in order, and then the others
  int32_t* bounds;  // 0, and how many have a target

  __device__ int count() const { return bounds[1]; }
};

// One block. Each thread's row goes behind those of the lanes, warps and iterations before it.
__global__ __launch_bounds__(kBlockThreads) void list_rows_kernel(const int32_t* targets, int rows, RowList list) {
  constexpr int kWarps = kBlockThreads / kLanes;
  __shared__ int of_warp[kWarps];
  const int warp = warp_index();
  int listed = 0;
  for (int first = 0; first < rows; first += kBlockThreads) {
    const int row = first + threadIdx.x;
    const bool has_target = row < rows && targets[row] != kNoTarget;
    const unsigned lanes = __ballot_sync(kAllLanes, has_target);
    if (lane_index() == 0) of_warp[warp] = __popc(lanes);
    __syncthreads();
    int before = listed + __popc(lanes & ((1u << lane_index()) - 1));
    for (int other = 0; other < kWarps; ++other) {
      if (other < warp) before += of_warp[other];
      listed += of_warp[other];
    }
    if (row < rows) list.rows[has_target ? before : rows - 1 - (row - before)] = row;
    __syncthreads();
  }
  if (threadIdx.x == 0) list.bounds[0] = 0, list.bounds[1] = listed;
}

// Takes the list's bytes from the front of the op's scratch.
template <class Op>
RowList list_rows(const Context& context, Op& args) {
  auto* rows = reinterpret_cast<int32_t*>(args.scratch);
  const RowList list{rows, rows + args.shape.rows};
  args.scratch += row_list_bytes(args.shape);
  launch(context, "listing the rows that have a target", list_rows_kernel, 1, kBlockThreads, args.targets,
         static_cast<int>(args.shape.rows), list);
  return list;
}

template <int kStages>
union ProjectShared {
  Pipeline<KMajor, KMajor, kStages> pipeline;
  SharedTile<kTile, kTile> logits;
};

template <int kStages>
__global__ __launch_bounds__(kThreads, 2) void project_listed_rows(op::VocabStatistics<Bf16> args, RowList list,
                                                                   BandedOrder order) {
  auto& shared = shared_memory<ProjectShared<kStages>>();
  const int width = args.shape.width, count = list.count();
  const BandedOrder::Place place = order.place();
  const int first_listed = place.line * kTile, first_column = place.step * kTile;
  if (first_listed >= count) return;

  RowGather<KMajor, kThreads> hidden(args.hidden, width, list.rows);
  hidden.look_up(first_listed, count);
  const Matrix weight{args.weight + int64_t{first_column} * width, width, kTile, width};
  const WarpCorner corner = warp_corner();
  Sums logits = shared.pipeline.multiply(corner, width, [&](KMajor& left, KMajor& right, int first) {
    hidden.load_async(left, first);
    right.load_async<kThreads>(weight.from(0, first));
  });

  shared.logits.put(logits.rounded(), corner.row, corner.column);
  __syncthreads();
  constexpr int kRowChunks = kTile / kBf16Pack, kRowsAtOnce = kThreads / kRowChunks;
  const int own_row = threadIdx.x / kRowChunks, own_column = threadIdx.x % kRowChunks * kBf16Pack;
  int rows[kTile / kRowsAtOnce];  // all are loaded first, as the compiler cannot move a load above a store
#pragma unroll
  for (int down = 0; down < kTile; down += kRowsAtOnce) {
    const int listed = first_listed + down + own_row;
    rows[down / kRowsAtOnce] = listed < count ? list.rows[listed] : -1;
  }
#pragma unroll
  for (int down = 0; down < kTile; down += kRowsAtOnce) {
    const int row = rows[down / kRowsAtOnce];
    if (row < 0) continue;
    const Chunk chunk = *shared.logits.chunk(down, 0, own_row, own_column);  // by value, or it is read byte by byte
    store_whole(args.logits + row * args.shape.padded_vocab + first_column + own_column, chunk);
  }

  if (first_listed + threadIdx.x >= count) return;
  sum_tile_row(args, place.step, list.rows[first_listed + threadIdx.x],
               [&](int column) { return *shared.logits.chunk(0, column, threadIdx.x, 0); });
}

// A block copies one listed row.
__global__ __launch_bounds__(kThreads) void gather_listed_rows(const Bf16* from, int width, RowList list, Bf16* to) {
  if (blockIdx.x >= list.count()) return;
  from += int64_t{list.rows[blockIdx.x]} * width;
  to += int64_t{blockIdx.x} * width;
  for (Span<kBf16Pack> at{threadIdx.x * kBf16Pack}; at.first < width; at.first += kThreads * kBf16Pack) {
    store(to, at, load(from, at));
  }
}

// d_hidden has few tiles and a long sum, so fewer rows would only leave multiprocessors idle. Its sum over the vocab is
// therefore split into as many parts as the scratch holds (split-K), and a second kernel adds them in order.
struct HiddenGradient {
  static constexpr int kShortestPart = 1024;

  op::VocabGradients<Bf16> args;
  RowList list;
  int steps;          // tiles across the width
  int scratch_tiles;  // in fp32
  int most_parts;

  __device__ int tiles(int count) const { return (count + kTile - 1) / kTile * steps; }
  __device__ int parts(int count) const { return max(1, min(most_parts, scratch_tiles / tiles(count))); }
  __device__ float* partial_row(int part, int listed, int count) const {
    return reinterpret_cast<float*>(args.scratch) + (int64_t{part} * count + listed) * args.shape.width;
  }

  template <int N>
  __device__ void write(int row, Span<N> at, const Floats<N>& values) const {
    at.first += row * args.shape.width;
    args.d_hidden.dtype == DType::f32 ? store(static_cast<float*>(args.d_hidden.data), at, values)
                                      : store(static_cast<Bf16*>(args.d_hidden.data), at, values);
  }
};

template <int kStages>
using HiddenShared = Pipeline<KMajor, MnMajor, kStages>;

template <int kStages>
__global__ __launch_bounds__(kThreads, 2) void hidden_gradient_parts(HiddenGradient problem) {
  const int width = problem.args.shape.width, padded_vocab = problem.args.shape.padded_vocab;
  const int count = problem.list.count();
  if (count == 0) return;
  const int tiles = problem.tiles(count), parts = problem.parts(count);
  const int part = blockIdx.x / tiles, tile = blockIdx.x % tiles;
  if (part >= parts) return;
  const int first_listed = tile / problem.steps * kTile, first_column = tile % problem.steps * kTile;
  const auto start_of = [&](int index) { return padded_vocab / kTile * index / parts * kTile; };
  const int begin = start_of(part), end = start_of(part + 1);

  RowGather<KMajor, kThreads> d_logits(problem.args.logits, padded_vocab, problem.list.rows);
  d_logits.look_up(first_listed, count);
  const Matrix weight = Matrix{problem.args.weight, width, end, width}.from(begin, first_column);
  const WarpCorner corner = warp_corner();
  Sums sums = shared_memory<HiddenShared<kStages>>().multiply(
      corner, end - begin, [&](KMajor& left, MnMajor& right, int first) {
        d_logits.load_async(left, begin + first);  // what it loads past `end` is never multiplied
        right.load_async<kThreads>(weight.from(first));
      });

#pragma unroll
  for (int i = 0; i < Sums::kLaneRows; ++i) {
    const int listed = first_listed + corner.row + tile_row(i);
    if (listed >= count) continue;
    const int row = problem.list.rows[listed];
#pragma unroll
    for (int j = 0; j < Sums::kLaneColumns; j += 2) {
      const Span<2> at{first_column + corner.column + tile_column(j)};
      if (at.first >= width) continue;
      const Floats<2> pair{{sums.at(i, j), sums.at(i, j + 1)}};
      parts > 1 ? store(problem.partial_row(part, listed, count), at, pair) : problem.write(row, at, pair);
    }
  }
}

// A block finishes one row: it adds up the parts, or writes the zeros of a row without a target.
__global__ __launch_bounds__(kThreads) void hidden_gradient_sums(HiddenGradient problem) {
  const int listed = blockIdx.x, count = problem.list.count();
  const int parts = listed < count ? problem.parts(count) : 0;
  if (parts == 1) return;
  const int row = problem.list.rows[listed];
  for (Span<kFloatPack> at{threadIdx.x * kFloatPack}; at.first < problem.args.shape.width;
       at.first += kThreads * kFloatPack) {
    Floats<kFloatPack> sum{};
#pragma unroll 4
    for (int part = 0; part < parts; ++part) sum += load(problem.partial_row(part, listed, count), at);
    problem.write(row, at, sum);
  }
}

// The listed rows are the rows of a single expert. That kernel gathers only one operand, so the hidden state is
// gathered first, into d_hidden, which has not been written yet.
void add_weight_gradient(Context& context, const op::VocabGradients<Bf16>& args, RowList list) {
  const VocabShape& shape = args.shape;
  Bf16* listed_hidden = args.d_hidden.as<Bf16>();
  launch(context, "gathering the rows that have a target", gather_listed_rows, shape.rows, kThreads, args.hidden,
         static_cast<int>(shape.width), list, listed_hidden);
  run(context, op::GroupedMatmulAdd<Bf16>{.shape = {shape.rows, shape.padded_vocab, shape.width, 1},
                                          .a = args.logits,
                                          .b = listed_hidden,
                                          .a_sources = list.rows,
                                          .offsets = list.bounds,
                                          .sum = args.d_weight});
}

void write_hidden_gradient(Context& context, const op::VocabGradients<Bf16>& args, RowList list) {
  const VocabShape& shape = args.shape;
  const int64_t free_bytes = vocab_gradients_bytes(context.machine, shape) - row_list_bytes(shape);
  const HiddenGradient problem{
      .args = args,
      .list = list,
      .steps = static_cast<int>(ceil_div(shape.width, kTile)),
      .scratch_tiles = static_cast<int>(free_bytes / (kTile * kTile * size_of(DType::f32))),
      .most_parts = static_cast<int>(std::max<int64_t>(1, shape.padded_vocab / HiddenGradient::kShortestPart))};
  const int64_t most_tiles = ceil_div(shape.rows, kTile) * problem.steps;
  const int64_t blocks = std::clamp<int64_t>(problem.scratch_tiles, most_tiles, most_tiles * problem.most_parts);
  with_stages(context.machine, [&]<int kStages>(std::integral_constant<int, kStages>) {
    launch_tiles<HiddenShared<kStages>>(context, "taking the hidden state's gradient", hidden_gradient_parts<kStages>,
                                        blocks, kThreads, problem);
  });
  launch(context, "summing the hidden state's gradient", hidden_gradient_sums, shape.rows, kThreads, problem);
}

}  // namespace

op::VocabStatistics<Bf16> project_vocab_skipping(Context& context, op::VocabStatistics<Bf16> args) {
  const RowList list = list_rows(context, args);
  const BandedOrder order(ceil_div(args.shape.rows, kTile), args.shape.padded_vocab / kTile, kVocabBand);
  with_stages(context.machine, [&]<int kStages>(std::integral_constant<int, kStages>) {
    launch_tiles<ProjectShared<kStages>>(context, "projecting onto the vocab", project_listed_rows<kStages>,
                                         order.blocks(), kThreads, args, list, order);
  });
  return args;
}

void vocab_gradients_skipping(Context& context, op::VocabGradients<Bf16> args) {
  const RowList list = list_rows(context, args);
  if (args.d_weight.data != nullptr) add_weight_gradient(context, args, list);
  write_hidden_gradient(context, args, list);
}

}  // namespace snug::cuda
