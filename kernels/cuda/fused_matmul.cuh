// What the Ampere and the Hopper kernel of ops/fused_matmul.hpp share: the problem, and the epilogues.
//
// A block's tile has two halves. For SwiGLU they are the gate's and up's columns of the same outputs, and otherwise
// they are adjacent. The bias is added in fp32, and the tile is then rounded into shared memory. From there the
// epilogue takes it in chunks of 16 bytes, so that it reads and writes whole sectors.
#pragma once

#include "kernels/cuda/kernels.hpp"
#include "kernels/cuda/ptx/global_tile.cuh"
#include "kernels/cuda/ptx/register_tile.cuh"
#include "kernels/cuda/swiglu.cuh"

namespace snug::cuda {

// Any of those ops. Only `plain` takes both layouts of b.
struct FusedMatmul {
  enum class Epilogue : uint8_t { plain, swiglu, swiglu_backward };

  Epilogue epilogue;
  bool b_transposed;
  int m, n, k, rank;
  const Bf16 *a, *b;
  const Bf16 *low_a, *low_b;  // with a rank of 0 they are not read, but must be valid
  const Bf16* bias;           // optional
  const Bf16* input;          // of the epilogue: the optional residual, or the backward op's `inner`
  Bf16* inner;                // optional
  Bf16* out;
};

void fused_matmul_sm90(Context& context, const FusedMatmul& matmul);

// Which of the n columns a tile has.
template <int kColumns>
struct TileColumns {
  static constexpr int kHalf = kColumns / 2;

  __device__ __forceinline__ TileColumns(const FusedMatmul& matmul, int step) {
    const bool is_split = matmul.epilogue == FusedMatmul::Epilogue::swiglu;
    first = step * (is_split ? kHalf : kColumns);
    skipped = is_split ? matmul.n / 2 - kHalf : 0;
  }

  __device__ __forceinline__ int of(int in_tile) const { return first + in_tile + (in_tile >= kHalf ? skipped : 0); }

  int first;
  int skipped;  // between the halves
};

// The sums start at the tile's column `corner`.
template <int kRows, int kWidth, int kColumns>
__device__ __forceinline__ void add_bias(Accumulator<kRows, kWidth>& sums, const FusedMatmul& matmul,
                                         TileColumns<kColumns> columns, int corner) {
  if (matmul.bias == nullptr) return;
#pragma unroll
  for (int j = 0; j < sums.kLaneColumns; j += 2) {
    const int column = columns.of(corner + j * 4) + tile_column(0);
    const Bf16s<2> pair = column < matmul.n ? load(matmul.bias, Span<2>{column}) : Bf16s<2>{};
#pragma unroll
    for (int i = 0; i < sums.kLaneRows; ++i) sums.at(i, j) += pair[0], sums.at(i, j + 1) += pair[1];
  }
}

// kThreads threads run the epilogue on a tile of kRows rows. chunk_at(row, column) reads the tile.
template <int kRows, int kColumns, int kThreads, class ChunkAt>
class TileEpilogue {
 public:
  __device__ __forceinline__ TileEpilogue(const FusedMatmul& matmul, int first_row, int first_column, int thread,
                                          ChunkAt chunk_at)
      : matmul_(matmul), first_row_(first_row), first_column_(first_column), thread_(thread), chunk_at_(chunk_at) {}

  template <bool kTransposed>
  __device__ __forceinline__ void run() const {
    if (matmul_.epilogue == FusedMatmul::Epilogue::plain) return plain();
    kTransposed ? forward() : backward();
  }

 private:
  using Values = Bf16s<kBf16Pack>;
  struct GateAndUp {
    Values gate, up;
  };

  // Calls use(row, column, fetch(row, column)) on the chunks of the tile's first kWidth columns, as far as they lie in
  // a matrix of `columns` columns. A thread keeps its column, and fetches kInFlight rows before it uses the first.
  template <int kWidth, int kInFlight, class Fetch, class Use>
  __device__ __forceinline__ void for_each_chunk(int columns, Fetch fetch, Use use) const {
    constexpr unsigned kRowChunks = kWidth / kBf16Pack;
    constexpr int kRowsAtOnce = kThreads / kRowChunks;
    static_assert(kThreads % kRowChunks == 0);
    const int column = thread_ % kRowChunks * kBf16Pack;
    const int rows = first_column_ + column < columns ? min(kRows, matmul_.m - first_row_) : 0;
#pragma unroll 1
    for (int first = thread_ / kRowChunks; first < rows; first += kInFlight * kRowsAtOnce) {
      decltype(fetch(0, 0)) fetched[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (const int row = first + i * kRowsAtOnce; row < rows) fetched[i] = fetch(row, column);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (const int row = first + i * kRowsAtOnce; row < rows) use(row, column, fetched[i]);
      }
    }
  }

  // A chunk of the tile, in a matrix with this stride.
  __device__ __forceinline__ Span<kBf16Pack> place(int row, int column, int stride) const {
    return {int64_t{first_row_ + row} * stride + (first_column_ + column)};
  }

  __device__ __forceinline__ void plain() const {
    const int n = matmul_.n;
    const Bf16* residual = matmul_.input;
    const auto fetch = [&](int row, int column) {
      return residual != nullptr ? load(residual, place(row, column, n)) : Values{};
    };
    for_each_chunk<kColumns, 8>(n, fetch, [&](int row, int column, const Values& added) {
      const Values sum = values_of(chunk_at_(row, column));
      store(matmul_.out, place(row, column, n), map(Span<kBf16Pack>{}, [&](int i) { return sum[i] + added[i]; }));
    });
  }

  __device__ __forceinline__ void forward() const {
    const int n = matmul_.n, half = n / 2;
    const auto fetch = [&](int row, int column) {
      return GateAndUp{values_of(chunk_at_(row, column)), values_of(chunk_at_(row, column + kColumns / 2))};
    };
    for_each_chunk<kColumns / 2, 2>(half, fetch, [&](int row, int column, const GateAndUp& in) {
      if (matmul_.inner != nullptr) {
        store(matmul_.inner, place(row, column, n), in.gate);
        store(matmul_.inner + half, place(row, column, n), in.up);
      }
      store(matmul_.out, place(row, column, half),
            map(Span<kBf16Pack>{}, [&](int i) { return swiglu(in.gate[i], in.up[i]); }));
    });
  }

  __device__ __forceinline__ void backward() const {
    const int n = matmul_.n;
    const auto fetch = [&](int row, int column) {
      return GateAndUp{load(matmul_.input, place(row, column, 2 * n)),
                       load(matmul_.input + n, place(row, column, 2 * n))};
    };
    for_each_chunk<kColumns, 8>(n, fetch, [&](int row, int column, const GateAndUp& in) {
      const Values d_out = values_of(chunk_at_(row, column));
      Floats<kBf16Pack> d_gate, d_up;
#pragma unroll
      for (int i = 0; i < kBf16Pack; ++i) {
        const SwiGluGradients d = swiglu_gradients(d_out[i], in.gate[i], in.up[i]);
        d_gate[i] = d.gate, d_up[i] = d.up;
      }
      store(matmul_.out, place(row, column, 2 * n), d_gate);
      store(matmul_.out + n, place(row, column, 2 * n), d_up);
    });
  }

  const FusedMatmul& matmul_;
  int first_row_, first_column_;
  unsigned thread_;
  ChunkAt chunk_at_;
};

template <bool kTransposed, int kRows, int kThreads, int kColumns, class ChunkAt>
__device__ __forceinline__ void run_epilogue(const FusedMatmul& matmul, int first_row, TileColumns<kColumns> columns,
                                             int thread, ChunkAt chunk_at) {
  TileEpilogue<kRows, kColumns, kThreads, ChunkAt>(matmul, first_row, columns.first, thread, chunk_at)
      .template run<kTransposed>();
}

}  // namespace snug::cuda
