// The factors, the scores P and the solver M of every chunk (delta_chunks.cuh).
//
// A block of four warps takes a chunk of a key head. Each warp multiplies 16 rows of Q and of K by transpose(K), up to
// the diagonal, and keeps the products for all value heads of the group. The inverse is a forward substitution in fp32,
// in which a thread holds one column in its registers. Bound by those 2,016 multiply-adds a thread.
#include "kernels/cuda/delta_chunks.cuh"
#include "kernels/cuda/positions.cuh"
#include "kernels/cuda/ptx/triangular.cuh"
#include "kernels/cuda/swiglu.cuh"

namespace snug::cuda {
namespace {

constexpr int kThreads = 4 * kLanes;

struct PrepareShared {
  union {
    struct {
      SharedTile<kChunk, kKeySize> queries, keys;
    } in;
    struct {
      SharedTile<kChunk, kChunk> scores, solver;
      // transpose(A). The padding puts the rows that a warp writes at once on different banks.
      alignas(16) float system[kChunk][kChunk + 8];
    } out;
  };
  ChunkFactors factors;
  alignas(16) float g[kChunk], beta[kChunk];
};

// The diagonal of a square of products is its rows' sums of squares.
__device__ void leave_norms(Accumulator<16, 16>& square, float scale, float* norms) {
  square.for_each([&](float value, int i, int j) {
    if (tile_row(i) == tile_column(j)) norms[tile_row(i)] = scale * rsqrtf(value + kL2NormEpsilon);
  });
}

// Thread t takes token t. Padding, and a token past the sequence's end, continues the last document, and changes
// nothing.
__device__ void compute_factors(const DeltaChunks& chunks, ChunkPlace at, PrepareShared& shared) {
  ChunkFactors& factors = shared.factors;
  const int length = chunks.may_be_padded ? tokens_before_padding(chunks.first_visible, chunks.length) : chunks.length;
  const int token = threadIdx.x, tokens = length - at.chunk * kChunk;
  if (token < kChunk) {
    const int64_t row = chunks.first_row(at) + min(token, tokens - 1);
    factors.first[token] = (chunks.first_visible != nullptr ? chunks.first_visible[row] : 0) - at.chunk * kChunk;
    shared.g[token] = token < tokens ? LogDecay(chunks, at, token).value() : 0;
    shared.beta[token] = token < tokens ? sigmoid(load(chunks.b, chunks.gate(at, token))[0]) : 0;
  }
  __syncthreads();
  if (token < kChunk) {
    // Each sum starts with its own document, so that no other can change its rounding.
    const int first = factors.first[token], last_first = factors.first[kChunk - 1];
    float sum = 0, last_sum = 0;
#pragma unroll 8
    for (int other = 0; other < kChunk; ++other) {
      sum += other >= first && other <= token ? shared.g[other] : 0;
      last_sum += other >= last_first ? shared.g[other] : 0;
    }
    const float from_state = first < 0 ? expf(sum) : 0;
    factors.log_decay[token] = sum;
    factors.scan.query[token] = from_state * factors.query_scale[token];
    factors.scan.read[token] = from_state * factors.key_norm[token];
    factors.scan.write[token] = token >= last_first ? expf(last_sum - sum) * factors.key_norm[token] : 0;
    if (token == kChunk - 1) factors.scan.carry = from_state;
    if (token < 7) factors.scan.unused[token] = 0;
  }
  __syncthreads();
}

// Thread t solves (I + A) x = beta[t] * (column t of I), which is row t of transpose(M).
__device__ void solve(PrepareShared& shared) {
  const int own = threadIdx.x;
  float x[kChunk];
#pragma unroll
  for (int i = 0; i < kChunk; ++i) x[i] = i == own ? shared.beta[own] : 0;
#pragma unroll
  for (int known = 0; known < kChunk - 1; ++known) {
#pragma unroll
    for (int first = (known + 1) / kFloatPack * kFloatPack; first < kChunk; first += kFloatPack) {
      const Floats<kFloatPack> column = load(shared.out.system[known], Span<kFloatPack>{first});
#pragma unroll
      for (int i = 0; i < kFloatPack; ++i) {
        if (first + i > known) x[first + i] = fmaf(-column[i], x[known], x[first + i]);
      }
    }
  }
#pragma unroll
  for (int first = 0; first < kChunk; first += kBf16Pack) {
    const auto pair = [&](int i) { return ptx::round_pair(x[first + i], x[first + i + 1]); };
    *shared.out.solver.chunk(0, first, own, 0) = {pair(0), pair(2), pair(4), pair(6)};
  }
}

__global__ __launch_bounds__(kThreads, 2) void delta_prepare(DeltaChunks chunks) {
  auto& shared = shared_memory<PrepareShared>();
  const ChunkFactors& factors = shared.factors;
  ChunkPlace at = chunks.of_key_head_block();
  const int warp_row = 16 * warp_index();

  shared.in.keys.load_async<kThreads>(chunks.keys(chunks.qkv, at));
  ptx::commit_copies();
  shared.in.queries.load_async<kThreads>(chunks.queries(chunks.qkv, at));
  ptx::commit_copies();
  // A is stored transposed, so the keys' products are those from the diagonal on.
  Accumulator<16, kChunk> key_products, query_products;
  Accumulator<16, 16> key_square, query_square;
  await_tiles<1>();
  const auto own_keys = shared.in.keys.view(warp_row), own_queries = shared.in.queries.view(warp_row);
  mma_where<kKeySize>(key_products, own_keys, shared.in.keys.view(), [&](int, int n, int) { return n >= warp_row; });
  key_products.for_each([&](float value, int i, int j) {
    if (j / 4 * 16 == warp_row) key_square.at(i, j % 4) = value;
  });
  await_tiles();
  mma_where<kKeySize>(query_products, own_queries, shared.in.keys.view(),
                      [&](int, int n, int) { return n <= warp_row; });
  query_square.mma<kKeySize>(own_queries, own_queries);
  leave_norms(key_square, 1, shared.factors.key_norm + warp_row);
  leave_norms(query_square, chunks.query_scale, shared.factors.query_scale + warp_row);

#pragma unroll 1
  for (const int end = at.head + chunks.group; at.head < end; ++at.head) {
    __syncthreads();
    compute_factors(chunks, at, shared);
    Accumulator<16, kChunk> scores = query_products, system = key_products;
    scores.for_each([&](float& value, int i, int j) {
      const int row = warp_row + tile_row(i), column = tile_column(j);
      value *= decay_between(factors, row, column) * factors.query_scale[row] * factors.key_norm[column];
    });
    shared.out.scores.put(scores.rounded(), warp_row);
    system.for_each([&](float& value, int i, int j) {
      const int column = warp_row + tile_row(i), row = tile_column(j);
      value *=
          shared.beta[row] * decay_between(factors, row, column) * factors.key_norm[row] * factors.key_norm[column];
      if (j % 2 == 1) *reinterpret_cast<float2*>(&shared.out.system[column][row - 1]) = {system.at(i, j - 1), value};
    });
    __syncthreads();
    if (threadIdx.x < kChunk) solve(shared);
    __syncthreads();
    shared.out.scores.store<kThreads>(chunks.scores(at));
    shared.out.solver.store<kThreads>(chunks.solver(at));
    if (threadIdx.x < sizeof(ChunkFactors) / sizeof(Chunk))
      reinterpret_cast<Chunk*>(chunks.factors(at))[threadIdx.x] = reinterpret_cast<const Chunk*>(&factors)[threadIdx.x];
  }
}

}  // namespace

void prepare_chunks(Context& context, const DeltaChunks& chunks) {
  static_assert(sizeof(ChunkFactors) <= kThreads * sizeof(Chunk));
  launch_tiles<PrepareShared>(context, "preparing the delta rule's chunks", delta_prepare, chunks.key_head_blocks(),
                              kThreads, chunks);
}

}  // namespace snug::cuda
