// out = softmax(Q * transpose(K) * scale) * V for a few new tokens, over the keys and values in a cache.
//
// The first kernel appends theirs. In the second, a block takes 16 queries that share a KV head, so a decoded token
// reads the cache once for all heads of a group, and a part of the keys that they see. Each of its four warps takes 16
// keys of every tile with an online softmax of its own, and the block joins those. V loads while K is in use, and the
// next K while V is. The third kernel joins the parts. Bound by memory, at one read of the cache for each 16 queries.
#include "kernels/cuda/cached_layout.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/positions.cuh"
#include "kernels/cuda/ptx/shared_tile.cuh"
#include "kernels/cuda/ptx/tanh.cuh"
#include "kernels/cuda/ptx/tile_launch.cuh"

namespace snug::cuda {
namespace {

using Args = op::CachedAttention<Bf16>;

constexpr int kWarps = 4, kThreads = kWarps * kLanes;
constexpr int kRows = CachedTiling::kRows, kKeys = CachedTiling::kKeys;
constexpr float kNoScore = -1e30f;  // finite, so that a row which has seen no key yet gives no NaN

// `slot` counts a row of qkv's heads: queries, keys, values.
__device__ const Bf16* head_in_qkv(const Args& args, int token, int slot) {
  return args.qkv + (token * (args.shape.heads + 2 * args.shape.kv_heads) + slot) * args.shape.head_size;
}

__global__ void __launch_bounds__(kThreads) append_to_cache(Args args) {
  const int token = blockIdx.x, size = args.shape.head_size;
  if (args.first_visible[token] > 0) return;
  const Bf16* from = head_in_qkv(args, token, args.shape.heads + blockIdx.y);
  Bf16* to = args.cache + (blockIdx.y * args.capacity + token - args.first_visible[0]) * size;
  if (2 * threadIdx.x < size) store(to, Span<2>{2 * threadIdx.x}, load(from, Span<2>{2 * threadIdx.x}));
}

template <int kSize>
struct CachedShared {
  SharedTile<kRows, kSize> queries;
  union {
    SharedTile<kKeys, kSize> keys_and_values[2];
    // The padding puts the rows that a warp writes at once on different banks.
    alignas(16) float of_warp[kWarps][kRows / 2][kSize + 8];
  };
  float maxima[kWarps][kRows], sums[kWarps][kRows];
};

// A block's queries, and its keys.
struct Work {
  __device__ Work(const Args& args, int row_tiles, int splits)
      : group(args.shape.heads / args.shape.kv_heads),
        past(-args.first_visible[0]),
        window(args.shape.window > 0 ? args.shape.window : INT32_MAX),
        split(blockIdx.x % splits),
        first_row(blockIdx.x / splits % row_tiles * kRows),
        kv_head(blockIdx.x / splits / row_tiles),
        rows(min(kRows, tokens_before_padding(args.first_visible, args.shape.length) * group - first_row)) {
    const int oldest = max(position(0) - window + 1, 0), seen = position(rows - 1) + 1;
    const int keys_a_split = ((seen - oldest + splits - 1) / splits + kKeys - 1) / kKeys * kKeys;
    begin = oldest + split * keys_a_split;
    end = min(begin + keys_a_split, seen);
  }

  __device__ int token(int row) const { return (first_row + row) / group; }
  __device__ int head(int row) const { return kv_head * group + (first_row + row) % group; }
  __device__ int position(int row) const { return past + token(row); }

  int group, past, window, split, first_row, kv_head, rows;
  int begin, end;
};

template <int kSize, bool kAligned>
__global__ __launch_bounds__(kThreads) void cached_attention(Args args, int row_tiles, int splits, float scale,
                                                             float* partial_outs, float2* statistics) {
  auto& shared = shared_memory<CachedShared<kSize>>();
  auto& [keys, values] = shared.keys_and_values;
  const Work work(args, row_tiles, splits);
  if (work.rows <= 0) return;
  const int size = args.shape.head_size, warp = warp_index();
  using Window = GlobalTile<const Bf16, kAligned>;
  const auto fetch = [&](auto& tile, int head, int first) {
    const Window all{args.cache + head * args.capacity * size, size, work.end, size};
    if (first < work.end) tile.template load_async<kThreads>(all.from(first));
    ptx::commit_copies();
  };

  for (int at = threadIdx.x * kBf16Pack; at < kRows * kSize; at += kThreads * kBf16Pack) {
    const int row = at / kSize, column = at % kSize;
    const Window query{head_in_qkv(args, work.token(row), work.head(row)), size, row < work.rows ? 1 : 0, size};
    query.from(0, column).read_async(shared.queries.chunk(0, 0, row, column));
  }
  fetch(keys, work.kv_head, work.begin);

  Accumulator<kRows, kSize> out;
  float maxima[2] = {kNoScore, kNoScore}, sums[2] = {};
  const int positions[2] = {work.position(tile_row(0)), work.position(tile_row(1))};
  const float cap = args.shape.soft_cap;
  const auto larger = [](float a, float b) { return fmaxf(a, b); };
#pragma unroll 1
  for (int first = work.begin; first < work.end; first += kKeys) {
    await_tiles();
    fetch(values, args.shape.kv_heads + work.kv_head, first);
    Accumulator<kRows, 16> scores;
    scores.template mma<kSize>(shared.queries.view(), keys.view(16 * warp));
    float largest[2] = {maxima[0], maxima[1]};
    scores.for_each([&](float& score, int i, int j) {
      const int key = first + 16 * warp + tile_column(j), distance = positions[i] - key;
      score *= scale * kLog2E;
      if (cap > 0) score = cap * kLog2E * ptx::tanh_from_exponent(score * __fdividef(2, cap));
      if (key >= work.end || distance < 0 || distance >= work.window) score = -INFINITY;
      largest[i] = fmaxf(largest[i], score);
    });
    float rescale[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      largest[i] = across_row(largest[i], larger);
      rescale[i] = ptx::exp2(maxima[i] - largest[i]);
      maxima[i] = largest[i];
      sums[i] *= rescale[i];
    }
    scores.for_each([&](float& score, int i, int) { sums[i] += score = ptx::exp2(score - maxima[i]); });
    out.for_each([&](float& value, int i, int) { value *= rescale[i]; });

    await_tiles();
    fetch(keys, work.kv_head, first + kKeys);
    out.template mma<16>(scores.rounded(), values.view(16 * warp).transposed());
  }

#pragma unroll
  for (int i = 0; i < 2; ++i) {
    sums[i] = across_row(sums[i], [](float a, float b) { return a + b; });
    if (lane_index() % 4 == 0) shared.maxima[warp][tile_row(i)] = maxima[i], shared.sums[warp][tile_row(i)] = sums[i];
  }
  const auto largest_of = [&](int row) {
    return fmaxf(fmaxf(shared.maxima[0][row], shared.maxima[1][row]),
                 fmaxf(shared.maxima[2][row], shared.maxima[3][row]));
  };
  const auto part_of = [&](int row) {
    return (int64_t{work.token(row)} * args.shape.heads + work.head(row)) * splits + work.split;
  };
  // Eight rows at a time: a lane holds one of each eight.
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    await_tiles();
    const float share = ptx::exp2(maxima[i] - largest_of(tile_row(i)));
#pragma unroll
    for (int j = 0; j < out.kLaneColumns; j += 2) {
      *reinterpret_cast<float2*>(&shared.of_warp[warp][tile_row(0)][tile_column(j)]) = {share * out.at(i, j),
                                                                                        share * out.at(i, j + 1)};
    }
    __syncthreads();
    for (int at = threadIdx.x; at < min(8, work.rows - 8 * i) * size; at += kThreads) {
      const auto of = [&](int other) { return shared.of_warp[other][at / size][at % size]; };
      partial_outs[part_of(8 * i + at / size) * size + at % size] = of(0) + of(1) + of(2) + of(3);
    }
  }
  if (const int row = threadIdx.x; row < work.rows) {
    float sum = 0;
#pragma unroll
    for (int other = 0; other < kWarps; ++other)
      sum += shared.sums[other][row] * ptx::exp2(shared.maxima[other][row] - largest_of(row));
    statistics[part_of(row)] = {largest_of(row), sum};
  }
}

// A block takes one head of one token.
__global__ void __launch_bounds__(kThreads)
    join_cached_parts(Args args, int splits, const float* partial_outs, const float2* statistics) {
  const int size = args.shape.head_size;
  const Span<2> own{2 * threadIdx.x};
  if (own.first >= size) return;
  const int64_t first = int64_t{blockIdx.x} * splits;
  const bool is_padding = args.first_visible[blockIdx.x / args.shape.heads] > 0;
  Floats<2> out{};
  float largest = kNoScore, sum = is_padding ? 1 : 0;
#pragma unroll 4
  for (int split = 0; split < (is_padding ? 0 : splits); ++split) {
    const auto [maximum, of_part] = statistics[first + split];
    const Floats<2> part = load(partial_outs + (first + split) * size, own);
    const float before = largest;
    largest = fmaxf(largest, maximum);
    const float kept = ptx::exp2(before - largest), share = ptx::exp2(maximum - largest);
    sum = sum * kept + of_part * share;
    out = map(own, [&](int i) { return out[i] * kept + part[i] * share; });
  }
  store(args.out + int64_t{blockIdx.x} * size, own, map(own, [&](int i) { return __fdividef(out[i], sum); }));
}

template <int kSize, bool kAligned>
void attend(Context& context, const Args& args) {
  const AttentionShape& shape = args.shape;
  const CachedTiling tiling(shape, args.capacity);
  auto* partial_outs = reinterpret_cast<float*>(args.scratch);
  auto* statistics = reinterpret_cast<float2*>(partial_outs + tiling.parts * shape.head_size);
  const int splits = tiling.splits;
  launch(context, "appending to the KV cache", append_to_cache, dim3(shape.length, 2 * shape.kv_heads), kThreads, args);
  launch_tiles<CachedShared<kSize>>(context, "attending to the KV cache", cached_attention<kSize, kAligned>,
                                    shape.kv_heads * tiling.row_tiles * splits, kThreads, args,
                                    static_cast<int>(tiling.row_tiles), splits, shape.score_scale(), partial_outs,
                                    statistics);
  launch(context, "joining attention's parts", join_cached_parts, shape.length * shape.heads, kThreads, args, splits,
         partial_outs, statistics);
}

}  // namespace

template <>
void run(Context& context, const Args& args) {
  const int64_t size = args.shape.head_size;
  if (size % kBf16Pack != 0) return attend<128, false>(context, args);
  size <= 64    ? attend<64, true>(context, args)
  : size <= 128 ? attend<128, true>(context, args)
                : attend<256, true>(context, args);
}

}  // namespace snug::cuda
