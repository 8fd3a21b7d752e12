// For each adapter, with its own columns of d_out and its own B:  d_low = scale * d_out * B, and
// d_stacked += scale * transpose(d_out) * low, from one read of d_out.
//
// A block takes a strip of 1,024 columns down a slab of rows (AdapterTiles), 16 rows a step, in eight tiles of 128
// columns. A warp has 32 columns of each tile, and keeps their rows of B and of B's gradient in registers. One sum runs
// across the strips and the other across the slabs, so both leave partial sums, which a second kernel adds in order.
// Bound by memory: 2 bytes an element of d_out, and a tenth to a third more for the partial sums.
// The library variant is two cuBLASLt matmuls on the whole block-diagonal matrix, and the same second kernel.
#include "kernels/cuda/fused_variants.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/shared_tile.cuh"
#include "kernels/cuda/ptx/tile_launch.cuh"

namespace snug::cuda {
namespace {

using Matrix = GlobalTile<const Bf16, true>;

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kLanes;
constexpr int kRank = AdapterTiles::kMostRank;  // a smaller rank is padded with zeros
constexpr int kStepRows = AdapterTiles::kStepRows;
constexpr int kWarpColumns = 32;
constexpr int kTileColumns = kWarps * kWarpColumns;
constexpr int kTiles = AdapterTiles::kStripColumns / kTileColumns;
constexpr int kThinColumns = 32;  // of the narrowest SharedTile

// One adapter.
struct Adapter {
  Matrix d_out, b, low;
  int slab_rows;
  float* d_low_parts;  // [strips, rows, rank]
  float* d_b_parts;    // [slabs, columns, rank]
};

struct AdapterShared {
  union {
    SharedTile<kTiles / 2 * kTileColumns, kThinColumns> b;  // half a strip's rows, on their way to registers
    SharedTile<kStepRows, kTileColumns> d_out[kTiles];
  };
  SharedTile<2 * kStepRows, kThinColumns> low;  // the block fills no fewer rows at once
  float4 d_low[kWarps][kRank / 8][kLanes];
};

// Stores a lane's part of a 16 x 8 piece of sums, as far as it lies in `rows` rows of `rank` floats.
__device__ __forceinline__ void store_piece(float4 piece, float* to, int rows, int rank, int first_column) {
  const int column = first_column + tile_column(0);
  if (column >= rank) return;
  if (tile_row(0) < rows) *reinterpret_cast<float2*>(to + tile_row(0) * rank + column) = {piece.x, piece.y};
  if (tile_row(1) < rows) *reinterpret_cast<float2*>(to + tile_row(1) * rank + column) = {piece.z, piece.w};
}

__device__ __forceinline__ float4 as_float4(const float (&piece)[4]) {
  return {piece[0], piece[1], piece[2], piece[3]};
}

__global__ __launch_bounds__(kThreads, 2) void adapter_backward_kernel(Adapter adapter, Divisor by_strips, int strips) {
  auto& shared = shared_memory<AdapterShared>();
  const int slab = static_cast<int>(blockIdx.x) / by_strips, strip = blockIdx.x - slab * strips;
  const int rows = adapter.d_out.rows, columns = adapter.d_out.columns, rank = adapter.b.columns;
  const int first_row = slab * adapter.slab_rows, end_row = min(first_row + adapter.slab_rows, rows);
  const int first_column = strip * AdapterTiles::kStripColumns;
  const int warp = warp_index(), warp_column = warp * kWarpColumns;

  RegisterTile<kRank, kWarpColumns, Side::right> b[kTiles];
#pragma unroll
  for (int first = 0; first < kTiles; first += kTiles / 2) {
    shared.b.load_async<kThreads>(adapter.b.from(first_column + first * kTileColumns));
    ptx::commit_copies();
    await_tiles();
#pragma unroll
    for (int tile = 0; tile < kTiles / 2; ++tile)
      b[first + tile].load(shared.b.view(tile * kTileColumns + warp_column).transposed());
    __syncthreads();
  }

  // Past the slab's end the loads give zeros, which cost no traffic.
  const auto start = [&](int row, int tile) {
    const auto step_of = [&](Matrix matrix) {
      matrix.rows = min(end_row, row + kStepRows);
      return matrix.from(row);
    };
    if (tile == 0) shared.low.load_async<kThreads>(step_of(adapter.low));
    shared.d_out[tile].load_async<kThreads>(step_of(adapter.d_out).from(0, first_column + tile * kTileColumns));
    ptx::commit_copies();
  };
#pragma unroll
  for (int tile = 0; tile < kTiles - 1; ++tile) start(first_row, tile);

  Accumulator<kWarpColumns, kRank> d_b[kTiles];
#pragma unroll 1
  for (int row = first_row; row < end_row; row += kStepRows) {
    Accumulator<kStepRows, kRank> d_low;
    RegisterTile<kRank, kStepRows, Side::right> low;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      await_tiles<kTiles - 2>();
      // This overwrites the previous tile, which all warps read before the barrier.
      start(tile == 0 ? row : row + kStepRows, (tile + kTiles - 1) % kTiles);
      if (tile == 0) low.load(shared.low.view().transposed());
      const auto d_out = shared.d_out[tile].view(0, warp_column);
      d_low.mma<kWarpColumns>(d_out, b[tile]);
      d_b[tile].mma<kStepRows>(d_out.transposed(), low);
    }

#pragma unroll
    for (int piece = 0; piece < kRank / 8; ++piece)
      shared.d_low[warp][piece][lane_index()] = as_float4(d_low.pieces[0][piece]);
    __syncthreads();
    if (warp < kRank / 8) {
      float4 sum = shared.d_low[0][warp][lane_index()];
#pragma unroll
      for (int other = 1; other < kWarps; ++other) {
        const float4 term = shared.d_low[other][warp][lane_index()];
        sum.x += term.x, sum.y += term.y, sum.z += term.z, sum.w += term.w;
      }
      store_piece(sum, adapter.d_low_parts + (int64_t{strip} * rows + row) * rank, end_row - row, rank, 8 * warp);
    }
  }
  await_tiles();

#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
    for (int down = 0; down < kWarpColumns / 16; ++down) {
      const int column = first_column + tile * kTileColumns + warp_column + 16 * down;
      float* to = adapter.d_b_parts + (int64_t{slab} * columns + column) * rank;
#pragma unroll
      for (int piece = 0; piece < kRank / 8; ++piece)
        store_piece(as_float4(d_b[tile].pieces[down][piece]), to, columns - column, rank, 8 * piece);
    }
  }
}

// `count` matrices, one after the other, of whose rows the first `rank` floats are to be summed.
struct Parts {
  const float* data;
  int64_t count, rows, stride;

  __device__ float sum(int64_t row, int column) const {
    float total = 0;
#pragma unroll 8
    for (int64_t part = 0; part < count; ++part) total += data[(part * rows + row) * stride + column];
    return total;
  }
};

// A thread has one element: the first blocks those of d_b, and the others those of d_low.
__global__ void __launch_bounds__(kBlockThreads)
    adapter_sums_kernel(Parts d_b_parts, float* d_b, float scale, Parts d_low_parts, Bf16* d_low, int ranks, int rank) {
  const int64_t element = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x, row = element / rank;
  const int column = element - row * rank;
  if (row < d_b_parts.rows) {
    d_b[element] += scale * d_b_parts.sum(row, column);
  } else if (const int64_t token = row - d_b_parts.rows; token < d_low_parts.rows) {
    store(d_low, Span<1>{token * ranks + column}, Floats<1>{scale * d_low_parts.sum(token, column)});
  }
}

// Writes d_low, and returns the gradient of the whole block-diagonal matrix, which lies in scratch.
const float* multiply_in_library(Context& context, const op::AdapterBackward<Bf16>& args) {
  const AdapterShape& shape = args.shape;
  const int64_t ranks = shape.blocks * shape.rank;
  const MatmulShape to_blocks{shape.columns, ranks, shape.rows, true, false, shape.kernel};
  std::byte* temporaries = args.scratch + cublas_workspace_bytes(context.machine);
  auto* blocks = reinterpret_cast<Bf16*>(temporaries);
  auto* d_blocks = reinterpret_cast<float*>(temporaries + temporary_bytes(to_blocks));

  if (shape.adapted_columns() < shape.columns)
    check(cudaMemsetAsync(blocks, 0, temporary_bytes(to_blocks), context.stream), "laying out adapters");
  const Bf16* b = args.stacked;
  for (int64_t block = 0; block < shape.blocks; ++block) {
    BlockDiagonalShape one{.blocks = shape.blocks, .columns = shape.rank, .rows = {}, .scale = shape.scale};
    one.rows[block] = shape.count[block];
    run(context, op::BlockDiagonal<Bf16>{one, b, blocks + shape.first[block] * ranks});
    b += shape.count[block] * shape.rank;
  }
  run(context, op::MatmulAdd<Bf16>{to_blocks, args.d_out, args.low, {d_blocks, /*overwrites=*/true}, args.scratch});
  run(context, op::Matmul<Bf16>{.shape = {shape.rows, ranks, shape.columns, false, false, shape.kernel},
                                .a = args.d_out,
                                .b = blocks,
                                .out = args.d_low,
                                .scratch = args.scratch});
  return d_blocks;
}

}  // namespace

template <>
void run(Context& context, const op::AdapterBackward<Bf16>& args) {
  const AdapterShape& shape = args.shape;
  const int rows = shape.rows, rank = shape.rank, ranks = shape.blocks * rank;
  const float* d_blocks = runs_in_steps(shape.kernel) ? multiply_in_library(context, args) : nullptr;

  int64_t first = 0;  // of the adapter's B, in `stacked`
  for (int block = 0; block < shape.blocks; ++block) {
    const int columns = shape.count[block];
    Parts d_b_parts{}, d_low_parts{};
    if (d_blocks != nullptr) {
      d_b_parts = {d_blocks + shape.first[block] * ranks + block * rank, 1, columns, ranks};
    } else {
      auto* sums = reinterpret_cast<float*>(args.scratch);
      const AdapterTiles tiles(rows, columns);
      const Adapter adapter{{args.d_out + shape.first[block], static_cast<int>(shape.columns), rows, columns},
                            {args.stacked + first, rank, columns, rank},
                            {args.low + block * rank, ranks, rows, rank},
                            static_cast<int>(tiles.slab_rows),
                            sums,
                            sums + tiles.strips * rows * rank};
      launch_tiles<AdapterShared>(context, "taking an adapter's gradients", adapter_backward_kernel,
                                  tiles.strips * tiles.slabs, kThreads, adapter, Divisor(tiles.strips),
                                  static_cast<int>(tiles.strips));
      d_b_parts = {adapter.d_b_parts, tiles.slabs, columns, rank};
      d_low_parts = {adapter.d_low_parts, tiles.strips, rows, rank};
    }
    launch(context, "summing an adapter's gradients", adapter_sums_kernel,
           ceil_div((columns + d_low_parts.rows) * rank, kBlockThreads), kBlockThreads, d_b_parts,
           args.d_stacked + first, shape.scale, d_low_parts, args.d_low + block * rank, ranks, rank);
    first += int64_t{columns} * rank;
  }
}

}  // namespace snug::cuda
