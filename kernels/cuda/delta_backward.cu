// The gradients of the delta rule's queries, keys and gates, for all chunks at once, after the scans of delta_scan.cu.
// With the norms as factors, let E = dO * transpose(U) times D, and F = -dV * transpose(U) times D below the diagonal:
//   dQ = query * dO * transpose(S) + E * K
//   dK = -read * dV * transpose(S) + F * K                                       where a key reads the state
//      + write * U * transpose(dS') + transpose(E) * Q + transpose(F) * K        and where it writes
// G[i] scales what token i reads, and divides what it writes. So dG = q . dQ + k . (dK of reading - dK of writing), and
// the last token's also has the whole of S' . dS'. A token's dg is the sum of dG from there on. Both signs come from
// the same rounded E and F, so they cancel to fp32 precision where the decay is strong. d_b is dV . U * (1 - beta) /
// beta. At the end, dQ and dK lose their parts along q and k, for the norms.
//
// A block of eight warps takes a chunk of a key head, and its value heads in turn, so no sum crosses blocks but those
// of the two weights. A warp owns 16 tokens and half of the key's elements. Slices of 32 of the value's elements pass
// through two stages. Bound by memory, at 2.5 KiB for each token and value head.
#include "kernels/cuda/column_sum.hpp"
#include "kernels/cuda/delta_chunks.cuh"
#include "kernels/cuda/ptx/triangular.cuh"
#include "kernels/cuda/swiglu.cuh"

namespace snug::cuda {
namespace {

constexpr int kWarps = 8, kThreads = kWarps * kLanes;
constexpr int kSlice = 32, kHalf = kKeySize / 2;

using Part = Accumulator<16, kHalf>;  // of dQ or dK

struct Slice {
  SharedTile<kChunk, kSlice> d_out, d_values;
  SharedTile<kSlice, kChunk> updates;
  SharedTile<kSlice, kKeySize> state, d_state;
};

struct GradientShared {
  SharedTile<kChunk, kKeySize> queries, keys;  // and at the end, their gradients
  union {
    Slice slices[2];
    SharedTile<kChunk, kChunk> weights[2];  // E and F
  };
  ChunkFactors factors;
  float row_sums[2][2][kChunk];  // two numbers a token, from each half
  float d_log_beta[kChunk];      // times beta
  float of_warp[kWarps];
  Floats<2> of_gate_warp[2];
};

// A warp's tokens, and its half.
struct Own {
  int row = warp_index() % 4 * 16, half = warp_index() / 4;

  __device__ __forceinline__ Part part_of(SharedTile<kChunk, kKeySize>& tile) const {
    return widened<16, kHalf>(tile.view(row, half * kHalf));
  }
  __device__ __forceinline__ auto all_tokens_of(SharedTile<kChunk, kKeySize>& tile) const {
    return tile.view(0, half * kHalf).transposed();
  }

  // Of each of this lane's two rows, with the same part of the tile.
  __device__ __forceinline__ Floats<2> dot(Part& sums, SharedTile<kChunk, kKeySize>& tile) const {
    Floats<2> dots{};
    part_of(tile).for_each([&](float value, int i, int j) { dots[i] = fmaf(value, sums.at(i, j), dots[i]); });
    return map(Span<2>{}, [&](int i) { return across_row(dots[i], [](float a, float b) { return a + b; }); });
  }

  __device__ __forceinline__ void leave(Floats<2> dots, float (&sums)[2][kChunk]) const {
    if (lane_index() % 4 != 0) return;
    sums[half][row + tile_row(0)] = dots[0];
    sums[half][row + tile_row(1)] = dots[1];
  }
};

template <class T>
__device__ __forceinline__ T sum_warp(T value) {
#pragma unroll
  for (int lane_mask = kLanes / 2; lane_mask > 0; lane_mask /= 2) value += from_partner(value, lane_mask);
  return value;
}

// The products that sum over the value's elements.
struct SliceSums {
  Part of_query, of_reading, of_writing;
  Accumulator<16, kChunk> weights;  // on their way to E in the first half, and to F in the second
  float states = 0;                 // this thread's share of S . dS'

  __device__ __forceinline__ void add(Slice& slice, Own own) {
    const auto state = slice.state.view(0, own.half * kHalf).transposed();
    of_query.mma<kSlice>(slice.d_out.view(own.row), state);
    of_reading.mma<kSlice>(slice.d_values.view(own.row), state);
    of_writing.mma<kSlice>(slice.updates.view(0, own.row).transposed(),
                           slice.d_state.view(0, own.half * kHalf).transposed());
    mma_where<kSlice>(weights, (own.half == 0 ? slice.d_out : slice.d_values).view(own.row),
                      slice.updates.view().transposed(), [&](int, int column, int) { return column <= own.row; });
#pragma unroll
    for (int at = 0; at < kSlice * kKeySize / kBf16Pack; at += kThreads) {
      const auto s = values_of(slice.state.chunks[at + threadIdx.x]),
                 d = values_of(slice.d_state.chunks[at + threadIdx.x]);
#pragma unroll
      for (int i = 0; i < kBf16Pack; ++i) states = fmaf(s[i], d[i], states);
    }
  }
};

__device__ __forceinline__ void sum_slices(SliceSums& sums, const DeltaChunks& chunks, ChunkPlace at,
                                           const op::DeltaRuleBackward<Bf16>& args, GradientShared& shared, Own own) {
  const auto fetch = [&](int first) {
    if (first < chunks.value_size) {
      Slice& slice = shared.slices[first / kSlice % 2];
      slice.d_out.load_async<kThreads>(chunks.outputs(args.d_out, at).from(0, first));
      slice.d_values.load_async<kThreads>(chunks.values(args.d_qkv, at).from(0, first));
      slice.updates.load_async<kThreads>(chunks.updates(at).from(first));
      slice.state.load_async<kThreads>(chunks.state(at).from(first));
      slice.d_state.load_async<kThreads>(chunks.d_state(at).from(first));
    }
    ptx::commit_copies();
  };
  load_struct_async<kThreads>(shared.factors, chunks.factors(at));
  fetch(0);
#pragma unroll 1
  for (int first = 0; first < chunks.value_size; first += kSlice) {
    await_tiles();
    fetch(first + kSlice);
    sums.add(shared.slices[first / kSlice % 2], own);
  }
}

__device__ __forceinline__ void leave_weights(SliceSums& sums, GradientShared& shared, Own own) {
  const ChunkFactors& factors = shared.factors;
  const float* row_factors = own.half == 0 ? factors.query_scale : factors.key_norm;
  sums.weights.for_each([&](float& value, int i, int j) {
    const int row = own.row + tile_row(i), column = tile_column(j);
    if (own.half == 1 && row == column) shared.d_log_beta[row] = value;
    const float sign = own.half == 0 ? 1 : row == column ? 0 : -1;
    value *= sign * decay_between(factors, row, column) * row_factors[row] * factors.key_norm[column];
  });
  shared.weights[own.half].put(sums.weights.rounded(), own.row);
  const float states = sum_warp(sums.states);
  if (lane_index() == 0) shared.of_warp[threadIdx.x / kLanes] = states;
}

// Thread t takes token t. Returns its terms of d_a_log and d_dt_bias.
__device__ __forceinline__ Floats<2> gate_gradients(const DeltaChunks& chunks, ChunkPlace at,
                                                    const op::DeltaRuleBackward<Bf16>& args, GradientShared& shared) {
  const ChunkFactors& factors = shared.factors;
  const auto& [of_token, of_last] = shared.row_sums;
  const int token = threadIdx.x;
  if (token >= chunks.tokens(at)) return {};
  float later = 0, last = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) last += factors.scan.carry * shared.of_warp[warp];
#pragma unroll 8
  for (int other = 0; other < kChunk; ++other) {
    later += other >= token && factors.first[other] < token ? of_token[0][other] + of_token[1][other] : 0;
    last += of_last[0][other] + of_last[1][other];
  }
  // At a document's first token there is no state to decay, and neither sum reaches it.
  const float d_g = later + (factors.first[kChunk - 1] < token ? last : 0);

  const LogDecay g(chunks, at, token);
  const Span<1> gate = chunks.gate(at, token);
  const float d_a = d_g * -g.rate * sigmoid(g.input);
  constexpr float kLargestExponent = 60;  // beyond it beta^2 has underflowed, and 0 * infinity must not follow
  store(args.d_a, gate, Floats<1>{d_a});
  store(args.d_b, gate, Floats<1>{shared.d_log_beta[token] * expf(fminf(-load(chunks.b, gate)[0], kLargestExponent))});
  return {{d_g * g.value(), d_a}};
}

__global__ __launch_bounds__(kThreads, 1) void delta_gradients(DeltaChunks chunks, op::DeltaRuleBackward<Bf16> args,
                                                               float* of_a_log, float* of_dt_bias) {
  auto& shared = shared_memory<GradientShared>();
  const ChunkFactors& factors = shared.factors;
  const ChunkPlace first = chunks.of_key_head_block();
  const Own own;
  const auto up_to_own = [&](int, int, int depth) { return depth <= own.row; };
  const auto from_own = [&](int, int, int depth) { return depth >= own.row; };

  shared.queries.load_async<kThreads>(chunks.queries(chunks.qkv, first));
  shared.keys.load_async<kThreads>(chunks.keys(chunks.qkv, first));
  Part d_queries, d_keys;
#pragma unroll 1
  for (ChunkPlace at = first; at.head < first.head + chunks.group; ++at.head) {
    SliceSums sums;
    sum_slices(sums, chunks, at, args, shared, own);
    __syncthreads();
    leave_weights(sums, shared, own);
    __syncthreads();

    auto& [e, f] = shared.weights;
    scale_rows(sums.of_query, factors.scan.query + own.row);
    mma_where<kChunk>(sums.of_query, e.view(own.row), own.all_tokens_of(shared.keys), up_to_own);
    Floats<2> d_log_decay = own.dot(sums.of_query, shared.queries);
    d_queries.add(sums.of_query);

    scale_rows(sums.of_reading, factors.scan.read + own.row, -1);
    mma_where<kChunk>(sums.of_reading, f.view(own.row), own.all_tokens_of(shared.keys), up_to_own);
    d_log_decay += own.dot(sums.of_reading, shared.keys);
    d_keys.add(sums.of_reading);

    scale_rows(sums.of_writing, factors.scan.write + own.row);
    own.leave(own.dot(sums.of_writing, shared.keys), shared.row_sums[1]);
    mma_where<kChunk>(sums.of_writing, e.view(0, own.row).transposed(), own.all_tokens_of(shared.queries), from_own);
    mma_where<kChunk>(sums.of_writing, f.view(0, own.row).transposed(), own.all_tokens_of(shared.keys), from_own);
    const Floats<2> written = own.dot(sums.of_writing, shared.keys);
    own.leave({{d_log_decay[0] - written[0], d_log_decay[1] - written[1]}}, shared.row_sums[0]);
    d_keys.add(sums.of_writing);
    __syncthreads();

    if (threadIdx.x < kChunk) {
      const Floats<2> terms = sum_warp(gate_gradients(chunks, at, args, shared));
      if (lane_index() == 0) shared.of_gate_warp[threadIdx.x / kLanes] = terms;
    }
    __syncthreads();
    if (threadIdx.x < 2) {
      (threadIdx.x == 0 ? of_a_log : of_dt_bias)[chunks.entry(at)] =
          shared.of_gate_warp[0][threadIdx.x] + shared.of_gate_warp[1][threadIdx.x];
    }
  }

  own.leave(own.dot(d_queries, shared.queries), shared.row_sums[0]);
  own.leave(own.dot(d_keys, shared.keys), shared.row_sums[1]);
  __syncthreads();
  const auto through_norm = [&](Part& sums, auto& tile, const float(&dots)[2][kChunk], const float* norms,
                                float scale) {
    own.part_of(tile).for_each([&](float value, int i, int j) {
      const int row = own.row + tile_row(i);
      const float norm = norms[row] * scale;
      sums.at(i, j) -= value * (norm * norm * (dots[0][row] + dots[1][row]));
    });
    __syncwarp();
    tile.put(sums.rounded(), own.row, own.half * kHalf);
  };
  through_norm(d_queries, shared.queries, shared.row_sums[0], factors.query_scale, __fdividef(1, chunks.query_scale));
  through_norm(d_keys, shared.keys, shared.row_sums[1], factors.key_norm, 1);
  __syncthreads();
  shared.queries.store<kThreads>(chunks.queries(args.d_qkv, first));
  shared.keys.store<kThreads>(chunks.keys(args.d_qkv, first));
}

}  // namespace

template <>
void run(Context& context, const op::DeltaRuleBackward<Bf16>& args) {
  const DeltaChunks chunks(args);
  const DeltaScratch layout(args.shape);
  auto* partial_sums = reinterpret_cast<float*>(args.scratch + layout.partial_sums);
  prepare_chunks(context, chunks);
  scan_states(context, chunks, args.shape.sequences);
  scan_state_gradients(context, chunks, args);
  launch_tiles<GradientShared>(context, "computing the delta rule's gradients", delta_gradients,
                               chunks.key_head_blocks(), kThreads, chunks, args, partial_sums,
                               partial_sums + layout.entries);
  if (args.d_a_log == nullptr) return;
  const int64_t heads = args.shape.value_heads;
  add_partial_sums(context, {{layout.entries / heads, heads}, partial_sums, args.d_a_log, args.d_dt_bias});
}

}  // namespace snug::cuda
