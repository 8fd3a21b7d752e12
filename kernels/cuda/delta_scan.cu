// The scans of the gated delta rule over a sequence's chunks (delta_chunks.cuh), forward and backward. Backward, with
// dS' as the gradient of the state after a chunk:
//   dU = transpose(P) * dO + write * K * dS'
//   dV = transpose(M) * dU
//   dS = carry * dS' + transpose(Q) * (query * dO) - transpose(K) * (read * dV)
//
// The state's columns never mix. So a warp keeps 16 of them in its registers from the first chunk to the last, in fp32
// and transposed, and each result is an operand of the next matmul without leaving the registers. A block of four warps
// shares the chunk's tiles. A chunk has two halves, and the tiles of one load during the other.
// Bound by the latency of that chain while there are fewer blocks than multiprocessors, and then by shared memory.
#include "kernels/cuda/delta_chunks.cuh"
#include "kernels/cuda/ptx/triangular.cuh"

namespace snug::cuda {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kLanes;
constexpr int kColumns = 16 * kWarps;  // of the state, for a block

using State = Accumulator<16, kKeySize>;
using Transposed = Accumulator<16, kChunk>;  // a warp's columns of all tokens, one column a row
using Columns = Accumulator<kChunk, 16>;     // the same, one token a row

// Which blocks of a matmul with a lower triangle L are not zero.
struct TimesTransposedLower {  // x * transpose(L)
  __device__ bool operator()(int, int column, int depth) const { return depth <= column; }
};
struct TimesLower {  // x * L
  __device__ bool operator()(int, int column, int depth) const { return depth >= column; }
};
struct LowerTimes {  // L * x
  __device__ bool operator()(int row, int, int depth) const { return depth <= row; }
};
struct TransposedLowerTimes {  // transpose(L) * x
  __device__ bool operator()(int row, int, int depth) const { return depth >= row; }
};

// A block's head, and the first of its columns.
struct Strip {
  __device__ explicit Strip(const DeltaChunks& chunks) {
    const int strips = (chunks.value_size + kColumns - 1) / kColumns, line = blockIdx.x / strips;
    sequence = line / chunks.value_heads;
    head = line % chunks.value_heads;
    column = blockIdx.x % strips * kColumns;
  }

  __device__ ChunkPlace at(int chunk) const { return {sequence, chunk, head}; }

  int sequence, head, column;
};

int blocks_of(const DeltaChunks& chunks, int64_t sequences) {
  return static_cast<int>(sequences * chunks.value_heads * ceil_div(chunks.value_size, kColumns));
}

// What it takes to get from one state to the next.
struct StateTiles {
  SharedTile<kChunk, kKeySize> keys;
  SharedTile<kChunk, kColumns> values;
  SharedTile<kChunk, kChunk> solver;
  ChunkFactors::OfScan factors[2];  // by the chunk's parity, since both halves read them

  __device__ __forceinline__ void fetch(const DeltaChunks& chunks, Strip strip, int chunk) {
    if (chunk < chunks.chunks) {
      const ChunkPlace at = strip.at(chunk);
      keys.load_async<kThreads>(chunks.keys(chunks.qkv, at));
      values.load_async<kThreads>(chunks.values(chunks.qkv, at).from(0, strip.column));
      solver.load_async<kThreads>(chunks.solver(at));
      load_struct_async<kThreads>(factors[chunk % 2], &chunks.factors(at)->scan);
    }
    ptx::commit_copies();
  }

  // `before` is the state, rounded. Returns transpose(U).
  __device__ __forceinline__ RegisterTile<16, kChunk> advance(State& state, const RegisterTile<16, kKeySize>& before,
                                                              int chunk, int warp_column) {
    const ChunkFactors::OfScan& own = factors[chunk % 2];
    Transposed residuals, updates;
    residuals.mma<kKeySize>(before, keys.view());
    residuals = with_columns_scaled(residuals, own.read, -1);
    residuals.add(widened<16, kChunk>(values.view(0, warp_column).transposed()));
    mma_where<kChunk>(updates, residuals.rounded(), solver.view().transposed(), TimesTransposedLower{});
    state.scale(own.carry);
    state.mma<kChunk>(with_columns_scaled(updates, own.write).rounded(), keys.view().transposed());
    return updates.rounded();
  }
};

// Calls visit(value, its place in op::DeltaRule::state).
template <class Visit>
__device__ __forceinline__ void for_each_kept(State& state, float* kept, const DeltaChunks& chunks, Strip strip,
                                              int warp_column, Visit visit) {
  float* of_head = kept + strip.head * chunks.value_size * chunks.key_size;
  state.for_each([&](float& value, int i, int j) {
    const int row = strip.column + warp_column + tile_row(i), column = tile_column(j);
    if (row < chunks.value_size && column < chunks.key_size) visit(value, of_head[row * chunks.key_size + column]);
  });
}

struct OutputShared {
  StateTiles tiles;
  SharedTile<kChunk, kKeySize> queries;
  SharedTile<kChunk, kChunk> scores;
  SharedTile<kChunk, kColumns> out;
};

__global__ __launch_bounds__(kThreads, 2) void delta_scan(DeltaChunks chunks, Bf16* out, float* kept) {
  auto& shared = shared_memory<OutputShared>();
  const Strip strip(chunks);
  const int warp_column = 16 * warp_index();
  const auto store_output = [&](int chunk) {
    shared.out.store<kThreads>(chunks.outputs(out, strip.at(chunk)).from(0, strip.column));
  };

  shared.tiles.fetch(chunks, strip, 0);
  State state;
  if (kept != nullptr && chunks.first_visible[0] < 0)
    for_each_kept(state, kept, chunks, strip, warp_column, [](float& value, float stored) { value = stored; });
#pragma unroll 1
  for (int chunk = 0; chunk < chunks.chunks; ++chunk) {
    await_tiles();
    shared.queries.load_async<kThreads>(chunks.queries(chunks.qkv, strip.at(chunk)));
    shared.scores.load_async<kThreads>(chunks.scores(strip.at(chunk)));
    ptx::commit_copies();
    if (chunk > 0) store_output(chunk - 1);
    const auto before = state.rounded();
    const auto updates = shared.tiles.advance(state, before, chunk, warp_column);

    await_tiles();
    shared.tiles.fetch(chunks, strip, chunk + 1);
    Columns sums;
    sums.mma<kKeySize>(shared.queries.view(), as_right(before));
    scale_rows(sums, shared.tiles.factors[chunk % 2].query);
    mma_where<kChunk>(sums, shared.scores.view(), as_right(updates), LowerTimes{});
    shared.out.put(sums.rounded(), 0, warp_column);
  }
  __syncthreads();
  store_output(chunks.chunks - 1);
  if (kept != nullptr)
    for_each_kept(state, kept, chunks, strip, warp_column, [](float value, float& stored) { stored = value; });
}

// With no second half, it loads one chunk while it works on the other.
struct StatesShared {
  StateTiles tiles[2];
  SharedTile<kColumns, kKeySize> state;
  SharedTile<kColumns, kChunk> updates;
};

__global__ __launch_bounds__(kThreads, 2) void delta_scan_states(DeltaChunks chunks) {
  auto& shared = shared_memory<StatesShared>();
  const Strip strip(chunks);
  const int warp_column = 16 * warp_index();

  shared.tiles[0].fetch(chunks, strip, 0);
  State state;
#pragma unroll 1
  for (int chunk = 0; chunk < chunks.chunks; ++chunk) {
    await_tiles();
    shared.tiles[(chunk + 1) % 2].fetch(chunks, strip, chunk + 1);
    const auto before = state.rounded();
    shared.state.put(before, warp_column);
    shared.updates.put(shared.tiles[chunk % 2].advance(state, before, chunk, warp_column), warp_column);
    __syncthreads();
    shared.state.store<kThreads>(chunks.state(strip.at(chunk)).from(strip.column));
    shared.updates.store<kThreads>(chunks.updates(strip.at(chunk)).from(strip.column));
  }
}

struct BackwardShared {
  SharedTile<kChunk, kKeySize> keys, queries;
  SharedTile<kChunk, kChunk> scores, solver;
  SharedTile<kChunk, kColumns> d_out, d_values;
  SharedTile<kColumns, kKeySize> d_state;
  ChunkFactors::OfScan factors;
};

__global__ __launch_bounds__(kThreads, 2) void delta_scan_backward(DeltaChunks chunks, const Bf16* d_out, Bf16* d_qkv) {
  auto& shared = shared_memory<BackwardShared>();
  const Strip strip(chunks);
  const int warp_column = 16 * warp_index();
  const auto fetch = [&](int chunk) {
    if (chunk >= 0) {
      const ChunkPlace at = strip.at(chunk);
      shared.keys.load_async<kThreads>(chunks.keys(chunks.qkv, at));
      shared.scores.load_async<kThreads>(chunks.scores(at));
      shared.solver.load_async<kThreads>(chunks.solver(at));
      shared.d_out.load_async<kThreads>(chunks.outputs(d_out, at).from(0, strip.column));
      load_struct_async<kThreads>(shared.factors, &chunks.factors(at)->scan);
    }
    ptx::commit_copies();
  };

  fetch(chunks.chunks - 1);
  State d_state;
#pragma unroll 1
  for (int chunk = chunks.chunks - 1; chunk >= 0; --chunk) {
    await_tiles();
    shared.queries.load_async<kThreads>(chunks.queries(chunks.qkv, strip.at(chunk)));
    ptx::commit_copies();
    const auto own_d_out = shared.d_out.view(0, warp_column).transposed();
    const auto d_after = d_state.rounded();
    shared.d_state.put(d_after, warp_column);
    Transposed sums;
    sums.mma<kKeySize>(d_after, shared.keys.view());
    sums = with_columns_scaled(sums, shared.factors.write);
    mma_where<kChunk>(sums, own_d_out, shared.scores.view().transposed(), TimesLower{});
    const auto d_updates = sums.rounded();

    // dV is needed both ways round, and a second matmul costs less than a transpose.
    Columns d_values;
    mma_where<kChunk>(d_values, shared.solver.view(), as_right(d_updates), TransposedLowerTimes{});
    shared.d_values.put(d_values.rounded(), 0, warp_column);
    sums = {};
    mma_where<kChunk>(sums, d_updates, shared.solver.view(), TimesLower{});
    d_state.scale(shared.factors.carry);
    d_state.mma<kChunk>(with_columns_scaled(sums, shared.factors.read, -1).rounded(), shared.keys.view().transposed());
    const auto d_read = with_columns_scaled(widened<16, kChunk>(own_d_out), shared.factors.query).rounded();

    await_tiles();
    fetch(chunk - 1);
    shared.d_state.store<kThreads>(chunks.d_state(strip.at(chunk)).from(strip.column));
    shared.d_values.store<kThreads>(chunks.values(d_qkv, strip.at(chunk)).from(0, strip.column));
    d_state.mma<kChunk>(d_read, shared.queries.view().transposed());
  }
}

}  // namespace

void scan_states(Context& context, const DeltaChunks& chunks, int64_t sequences) {
  launch_tiles<StatesShared>(context, "computing the delta rule's states", delta_scan_states,
                             blocks_of(chunks, sequences), kThreads, chunks);
}

void scan_state_gradients(Context& context, const DeltaChunks& chunks, const op::DeltaRuleBackward<Bf16>& args) {
  launch_tiles<BackwardShared>(context, "scanning the delta rule backward", delta_scan_backward,
                               blocks_of(chunks, args.shape.sequences), kThreads, chunks, args.d_out, args.d_qkv);
}

template <>
void run(Context& context, const op::DeltaRule<Bf16>& args) {
  DeltaChunks chunks(args);
  chunks.may_be_padded = args.state != nullptr;
  prepare_chunks(context, chunks);
  launch_tiles<OutputShared>(context, "scanning the delta rule", delta_scan, blocks_of(chunks, args.shape.sequences),
                             kThreads, chunks, args.out, args.state);
}

}  // namespace snug::cuda
