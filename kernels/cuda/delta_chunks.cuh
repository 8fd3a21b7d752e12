// The gated delta rule in chunks of 64 tokens, where it is a few matmuls. With S as the state before a chunk, and the
// factors of delta_layout.hpp scaling the rows:
//   U = M * (V - read * K * S)          the updates
//   O = query * Q * S + P * U           the output
//   S' = carry * S + transpose(K) * (write * U)
// Let D[i][j] = exp(G[i] - G[j]) where token i sees token j, and else 0. The scores P are D times the products of the
// normalised queries and keys. The solver M is inverse(I + A) * diag(beta), where A is beta[i] * D times the products
// of the normalised keys, below the diagonal. Q and K themselves are never normalised, so they stay exact.
//
// delta_prepare.cu computes the factors, P and M of all chunks at once. Only S passes from chunk to chunk.
#pragma once

#include "kernels/cuda/delta_layout.hpp"
#include "kernels/cuda/ptx/shared_tile.cuh"
#include "kernels/cuda/ptx/tile_launch.cuh"

namespace snug::cuda {

inline constexpr int kKeySize = kLargestDeltaHead;  // a smaller head is padded with zeros

// A chunk of a value head.
struct ChunkPlace {
  int sequence, chunk, head;
};

// Where a chunk's parts lie, in the op's operands and in scratch.
class DeltaChunks {
 public:
  using Window = GlobalTile<Bf16, true>;

  template <class Args>
  explicit DeltaChunks(const Args& args)
      : length(args.shape.length),
        chunks(ceil_div(length, kChunk)),
        key_heads(args.shape.key_heads),
        value_heads(args.shape.value_heads),
        group(args.shape.group()),
        key_size(args.shape.key_size),
        value_size(args.shape.value_size),
        query_scale(args.shape.query_scale()),
        qkv(args.qkv),
        a(args.a),
        b(args.b),
        a_log(args.a_log),
        dt_bias(args.dt_bias),
        first_visible(args.first_visible),
        qkv_columns_(args.shape.qkv_columns()),
        by_group_(group),
        scratch_(args.scratch),
        layout_(args.shape) {}

  // The chunk of a block that takes a key head, with the first of its value heads.
  __device__ ChunkPlace of_key_head_block() const {
    const int line = blockIdx.x / key_heads;
    return {line / chunks, line % chunks, static_cast<int>(blockIdx.x) % key_heads * group};
  }
  int key_head_blocks() const { return static_cast<int>(layout_.entries / group); }

  __device__ int tokens(ChunkPlace at) const { return min(kChunk, length - at.chunk * kChunk); }
  __device__ int64_t first_row(ChunkPlace at) const { return int64_t{at.sequence} * length + at.chunk * kChunk; }
  // In a, b and their gradients.
  __device__ Span<1> gate(ChunkPlace at, int token) const { return {(first_row(at) + token) * value_heads + at.head}; }

  // In qkv or its gradient.
  template <class T>
  __device__ GlobalTile<T, true> queries(T* rows, ChunkPlace at) const {
    return {rows + (first_row(at) * qkv_columns_ + at.head / by_group_ * key_size), qkv_columns_, tokens(at), key_size};
  }
  template <class T>
  __device__ GlobalTile<T, true> keys(T* rows, ChunkPlace at) const {
    return queries(rows + key_heads * key_size, at);
  }
  template <class T>
  __device__ GlobalTile<T, true> values(T* rows, ChunkPlace at) const {
    const int column = 2 * key_heads * key_size + at.head * value_size;
    return {rows + (first_row(at) * qkv_columns_ + column), qkv_columns_, tokens(at), value_size};
  }
  // In the output or its gradient.
  template <class T>
  __device__ GlobalTile<T, true> outputs(T* rows, ChunkPlace at) const {
    return {rows + gate(at, 0).first * value_size, value_heads * value_size, tokens(at), value_size};
  }

  __device__ int64_t entry(ChunkPlace at) const {
    return (int64_t{at.sequence} * chunks + at.chunk) * value_heads + at.head;
  }
  __device__ ChunkFactors* factors(ChunkPlace at) const {
    return reinterpret_cast<ChunkFactors*>(scratch_ + layout_.factors) + entry(at);
  }
  __device__ Window scores(ChunkPlace at) const { return matrix(layout_.scores, at, kChunk, kChunk); }
  // These four are stored transposed: M, S, the gradient of S', and U.
  __device__ Window solver(ChunkPlace at) const { return matrix(layout_.solver, at, kChunk, kChunk); }
  __device__ Window state(ChunkPlace at) const { return matrix(layout_.states, at, value_size, key_size); }
  __device__ Window d_state(ChunkPlace at) const { return matrix(layout_.d_states, at, value_size, key_size); }
  __device__ Window updates(ChunkPlace at) const { return matrix(layout_.updates, at, value_size, kChunk); }

  int length, chunks, key_heads, value_heads, group, key_size, value_size;
  float query_scale;
  const Bf16 *qkv, *a, *b, *a_log, *dt_bias;
  const int32_t* first_visible;
  bool may_be_padded = false;

 private:
  __device__ Window matrix(int64_t offset, ChunkPlace at, int rows, int columns) const {
    return {reinterpret_cast<Bf16*>(scratch_ + offset) + entry(at) * (rows * columns), columns, rows, columns};
  }

  int qkv_columns_;
  Divisor by_group_;
  std::byte* scratch_;
  DeltaScratch layout_;
};

// A token's g = -rate * softplus(input).
struct LogDecay {
  __device__ LogDecay(const DeltaChunks& chunks, ChunkPlace at, int token)
      : rate(expf(load(chunks.a_log, Span<1>{at.head})[0])),
        input(load(chunks.a, chunks.gate(at, token))[0] + load(chunks.dt_bias, Span<1>{at.head})[0]) {}

  __device__ float value() const { return -rate * (fmaxf(input, 0) + log1pf(expf(-fabsf(input)))); }

  float rate, input;
};

// D[row][column]. The mask is a choice and not a product, since the exponent may overflow where it applies.
__device__ __forceinline__ float decay_between(const ChunkFactors& factors, int row, int column) {
  const bool sees = column <= row && column >= factors.first[row];
  return sees ? ptx::exp2((factors.log_decay[row] - factors.log_decay[column]) * kLog2E) : 0;
}

// The block starts to copy a struct.
template <int kThreads, class Struct>
__device__ __forceinline__ void load_struct_async(Struct& shared, const Struct* global) {
  static_assert(sizeof(Struct) <= kThreads * sizeof(Chunk));
  if (threadIdx.x >= sizeof(Struct) / sizeof(Chunk)) return;
  ptx::copy_async(reinterpret_cast<Chunk*>(&shared) + threadIdx.x,
                  reinterpret_cast<const Chunk*>(global) + threadIdx.x);
}

void prepare_chunks(Context& context, const DeltaChunks& chunks);
// Leaves S and U of every chunk in scratch.
void scan_states(Context& context, const DeltaChunks& chunks, int64_t sequences);
// Leaves the gradient of every S' in scratch, and writes that of the values.
void scan_state_gradients(Context& context, const DeltaChunks& chunks, const op::DeltaRuleBackward<Bf16>& args);

}  // namespace snug::cuda
