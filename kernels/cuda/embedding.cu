// Forward: out[token] = token_table[id] + position_table[position]. A warp takes a token, in 16-byte packs.
//
// Backward: d_table[id] += d_out[token] over the tokens with that id, for each table, with no atomics:
//  1. The tokens are sorted by (id, index), so that the tokens of each id form one run.
//  2. A warp walks 128 columns of a tile of 32 sorted tokens. It adds each run that starts there to the table. The end
//     of a run from an earlier tile goes to the tile's carry instead.
//  3. The first tile that carries a run adds all its carries to the table.
// So a frequent id is spread over many warps, and the order of every sum depends on the tokens alone. Bound by memory:
// 2 bytes an element of d_out for each table, and 8 an element of the table's rows that occur.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/partials.hpp"
#include "kernels/cuda/positions.cuh"
#include "kernels/cuda/reduce.cuh"
#include "ops/embedding.hpp"

namespace snug::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kLanes;
constexpr int kTile = EmbeddingScratch::kTile;
constexpr int kInFlight = 4;
constexpr int kMergeWays = 8;
static_assert(EmbeddingScratch::kMostTokens * kMergeWays <= INT32_MAX, "the sort counts in 32 bits");

template <int N>
struct TableRows {
  Bf16s<N> token, position;
};

template <int kPack>
__global__ void __launch_bounds__(kThreads) embedding_kernel(op::Embedding<Bf16> args) {
  const int64_t width = args.shape.width;
  const int token = blockIdx.x * kWarps + threadIdx.y;
  if (token >= args.shape.sequences * args.shape.length) return;
  const int64_t token_row = args.tokens[token] * width;
  const int64_t position_row = position_of(token, args.shape.length, args.first_visible) * width;

  const auto fetch = [&]<int N>(Span<N> at) {
    return TableRows<N>{load(static_cast<const Bf16*>(args.token_table.data) + token_row, at),
                        args.position_table != nullptr ? load(args.position_table + position_row, at) : Bf16s<N>{}};
  };
  for_each_span<kPack, kInFlight>({static_cast<int>(threadIdx.x), kLanes}, width, fetch, [&](auto at, const auto& in) {
    store(args.out + token * width, at, to_float(in.token) += to_float(in.position));
  });
}

// A table's row, then a token's index. No two are equal, so the sort needs no care for ties.
using Key = uint64_t;

__device__ Key make_key(uint32_t row, uint32_t token) { return Key{row} << 32 | token; }
__device__ uint32_t row_of(Key key) { return key >> 32; }
__device__ uint32_t token_of(Key key) { return static_cast<uint32_t>(key); }

enum class Table : uint8_t { tokens, positions };

__global__ void __launch_bounds__(kBlockThreads)
    make_keys_kernel(op::EmbeddingBackward<Bf16> args, Table table, int count, Key* keys) {
  const int token = whole_grid().rank;
  if (token >= count) return;
  keys[token] = make_key(
      table == Table::tokens ? args.tokens[token] : position_of(token, args.shape.length, args.first_visible), token);
}

// Merges each kMergeWays sorted runs of `run` keys, a power of two, into one. A key's new place is the number of
// smaller keys in those runs, found by binary searches that advance side by side.
__global__ void __launch_bounds__(kBlockThreads) merge_keys_kernel(const Key* keys, int count, int run, Key* merged) {
  const int index = whole_grid().rank;
  if (index >= count) return;
  const Key key = keys[index];
  const int first = index & ~(run * kMergeWays - 1);

  int smaller[kMergeWays] = {};
  for (int step = run; step > 0; step /= 2) {
#pragma unroll
    for (int way = 0; way < kMergeWays; ++way) {
      const int last = first + way * run + smaller[way] + step - 1;
      if (smaller[way] < run && last < count && keys[last] < key) smaller[way] += step;
    }
  }
  int place = first;
#pragma unroll
  for (int way = 0; way < kMergeWays; ++way) place += smaller[way];
  merged[place] = key;
}

struct SortedRows {
  const Key* keys;
  int count;
  int64_t width;
  const Bf16* d_out;
  float* carries;  // [tiles, width]
  float* d_table;
  int64_t padding_row;  // takes zeros
};

// A warp's share of the sorted rows. Neighbouring warps take neighbouring columns.
template <int N>
struct TileColumns {
  __device__ explicit TileColumns(int64_t width) {
    const unsigned slabs = (width + kLanes * N - 1) / (kLanes * N);
    const unsigned warp = blockIdx.x * kWarps + threadIdx.y;
    tile = warp / slabs;
    at = {(warp % slabs * kLanes + threadIdx.x) * N};
  }

  int tile;
  Span<N> at;
};

template <int N>
__global__ void __launch_bounds__(kThreads) add_runs_kernel(SortedRows rows) {
  static_assert(kTile == kLanes, "a lane holds one key of the tile");
  const TileColumns<N> own(rows.width);
  const int first = own.tile * kTile;
  const int size = min(kTile, rows.count - first);
  if (size <= 0) return;
  const int lane = threadIdx.x;
  const bool has_columns = own.at.first < rows.width;

  const Key own_key = rows.keys[first + min(lane, size - 1)];
  const uint32_t next_row = __shfl_down_sync(kAllLanes, row_of(own_key), 1);
  const unsigned run_ends = __ballot_sync(kAllLanes, lane == size - 1 || next_row != row_of(own_key));
  const bool continues = first > 0 && row_of(rows.keys[first - 1]) == __shfl_sync(kAllLanes, row_of(own_key), 0);
  const int carry_end = continues ? __ffs(run_ends) - 1 : -1;

  Floats<N> sum{};
#pragma unroll 1
  for (int batch = 0; batch < size; batch += kInFlight) {
    Bf16s<N> terms[kInFlight] = {};
    Floats<N> before[kInFlight] = {};
    float* destinations[kInFlight] = {};  // where a run ends
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int entry = batch + i;
      const Key key = __shfl_sync(kAllLanes, own_key, entry);
      if (entry >= size || !has_columns) continue;
      if (row_of(key) != rows.padding_row) terms[i] = load(rows.d_out + token_of(key) * rows.width, own.at);
      if (entry == carry_end) {
        destinations[i] = rows.carries + own.tile * rows.width;
      } else if (run_ends >> entry & 1) {
        destinations[i] = rows.d_table + row_of(key) * rows.width;
        before[i] = load(destinations[i], own.at);
      }
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      sum += to_float(terms[i]);
      if (destinations[i] == nullptr) continue;
      store(destinations[i], own.at, sum += before[i]);
      sum = {};
    }
  }
}

template <int N>
__global__ void __launch_bounds__(kThreads) add_carries_kernel(SortedRows rows) {
  const TileColumns<N> own(rows.width);
  const int tiles = (rows.count + kTile - 1) / kTile;
  if (own.tile == 0 || own.tile >= tiles || own.at.first >= rows.width) return;
  const auto row_at = [&](int index) { return row_of(rows.keys[index]); };
  const int first = own.tile * kTile;
  const uint32_t row = row_at(first);
  const bool is_first_carry = row_at(first - 1) == row && (own.tile == 1 || row_at(first - kTile - 1) != row);
  if (!is_first_carry) return;

  // Knowing the last tile beforehand lets the loads of the sum overlap.
  int last = own.tile;
  for (int step = 1 << (31 - __clz(tiles)); step > 0; step /= 2) {
    if (last + step < tiles && row_at((last + step) * kTile) == row) last += step;
  }
  Floats<N> sum{};
#pragma unroll 8
  for (int tile = own.tile; tile <= last; ++tile) sum += load(rows.carries + tile * rows.width, own.at);
  float* destination = rows.d_table + row * rows.width;
  store(destination, own.at, sum += load(destination, own.at));
}

void add_to_table(const Context& context, const op::EmbeddingBackward<Bf16>& args, Table table, float* d_table) {
  const EmbeddingScratch scratch(args.shape);
  const int count = static_cast<int>(args.shape.sequences * args.shape.length);
  auto* keys = reinterpret_cast<Key*>(args.scratch);
  auto* spare = reinterpret_cast<Key*>(args.scratch + scratch.key_bytes);
  auto* carries = reinterpret_cast<float*>(args.scratch + 2 * scratch.key_bytes);

  const unsigned key_blocks = ceil_div(count, kBlockThreads);
  launch(context, "listing tokens", make_keys_kernel, key_blocks, kBlockThreads, args, table, count, keys);
  for (int run = 1; run < count; run *= kMergeWays) {
    launch(context, "sorting tokens", merge_keys_kernel, key_blocks, kBlockThreads, keys, count, run, spare);
    std::swap(keys, spare);
  }

  const int64_t padding_row = table == Table::tokens ? args.shape.padding_id : -1;
  const SortedRows rows{keys, count, args.shape.width, args.d_out, carries, d_table, padding_row};
  const bool packed = rows.width % kFloatPack == 0;
  const unsigned blocks = ceil_div(scratch.tiles * ceil_div(rows.width, kLanes * (packed ? kFloatPack : 1)), kWarps);
  launch(context, "summing an embedding's gradient", packed ? add_runs_kernel<kFloatPack> : add_runs_kernel<1>, blocks,
         dim3(kLanes, kWarps), rows);
  launch(context, "joining an embedding's gradient", packed ? add_carries_kernel<kFloatPack> : add_carries_kernel<1>,
         blocks, dim3(kLanes, kWarps), rows);
}

}  // namespace

template <>
void run(Context& context, const op::Embedding<Bf16>& args) {
  launch(context, "launching the embedding",
         args.shape.width % kBf16Pack == 0 ? embedding_kernel<kBf16Pack> : embedding_kernel<1>,
         ceil_div(args.shape.sequences * args.shape.length, kWarps), dim3(kLanes, kWarps), args);
}

template <>
void run(Context& context, const op::EmbeddingBackward<Bf16>& args) {
  add_to_table(context, args, Table::tokens, args.d_token_table);
  if (args.d_position_table != nullptr) add_to_table(context, args, Table::positions, args.d_position_table);
}

}  // namespace snug::cuda
