// Forward:  y = x, or with a weight n * weight, where n = x * rstd. Each pair (a, b) of y becomes
//           magnitude * (a cos - b sin, b cos + a sin), at the angle position * frequency.
// Backward: d = d_out rotated the other way. With a weight: g = d * weight;  d_x = (g - n * mean(g * n)) * rstd;
//           d_weight += d * n, over the tokens and the heads that share it.
// The weight is the stored one plus weight_offset.
//
// A block keeps to one head, or with kAllHeads to all queries, all keys or all values, and a team of its threads takes
// one token at a time. A thread holds the same pairs throughout: 16 bytes of each of their halves, or single elements
// if those are not aligned. Sines are computed, not read. Bound by memory: 4 bytes an element each way, and 6 backward
// with a weight.
//
// A norm over all heads that are unaligned, or wider than 8,192 together, takes the looping kernels: a block is one
// team, and reads each token twice, the second time from cache.
#include <bit>

#include "kernels/cuda/column_sum.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/partials.hpp"
#include "kernels/cuda/positions.cuh"
#include "kernels/cuda/reduce.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

template <bool kAllHeads>
constexpr int kThreads = kAllHeads ? 512 : 256;
template <bool kAllHeads>
constexpr int kForwardBlocksPerMultiprocessor = kAllHeads ? 1 : 3;  // left alone, ptxas spills to fit four

// A thread's pairs: their first elements, and their second.
template <class Pack>
struct Pairs {
  Pack a, b;
};

struct Position {
  float steps;
  bool is_long;  // as its document is

  __device__ Position operator-() const { return {-steps, is_long}; }
};

// The hardware's sine is good only near zero. This reduces modulo 2 pi, held in two floats, to within 2^-22 radians.
__device__ float reduce_angle(float angle) {
  constexpr double kTwoPi = 6.283185307179586;
  constexpr float kHigh = kTwoPi, kLow = kTwoPi - kHigh, kInverse = 1 / kTwoPi;
  const float turns = rintf(angle * kInverse);
  return fmaf(-turns, kLow, fmaf(-turns, kHigh, angle));
}

// The heads that this block takes of each token. They share a norm.
template <bool kAllHeads>
class BlockHeads {
 public:
  __device__ explicit BlockHeads(const RotaryShape& shape) : qkv_(shape.qkv), rotated_pairs_(shape.pairs) {}

  __device__ bool are_queries() const { return first() < qkv_.heads; }
  __device__ bool are_values() const { return first() >= qkv_.heads + qkv_.kv_heads; }
  __device__ int pairs() const { return count() * pairs_of_a_head(); }
  __device__ int tokens() const { return static_cast<int>(qkv_.sequences * qkv_.length); }
  __device__ int64_t length() const { return qkv_.length; }

  __device__ int64_t start(int token) const {
    const int heads = kAllHeads ? qkv_.heads + 2 * qkv_.kv_heads : gridDim.x;
    return (int64_t{token} * heads + first()) * qkv_.head_size;
  }

  __device__ int index_in_head(int pair) const { return kAllHeads ? pair % pairs_of_a_head() : pair; }

  // Where a pair's elements lie. Those that are not rotated are paired too: the first half of them with the second.
  __device__ Pairs<int> place(int pair) const {
    const int index = index_in_head(pair), head = 2 * (pair - index);
    if (index < rotated_pairs_) return {head + index, head + index + rotated_pairs_};
    return {head + index + rotated_pairs_, head + index + pairs_of_a_head()};
  }

  // This block's share of the weight's gradient. The queries' shares come first.
  __device__ float* partial(std::byte* scratch) const {
    return reinterpret_cast<float*>(scratch) + (first() * gridDim.y + blockIdx.y * count()) * qkv_.head_size;
  }

  // All teams make as many calls, for the sake of the sums within them.
  template <class Visit>
  __device__ void for_each_token(Visit visit) const {
#pragma unroll 1
    for (int token = blockIdx.y * blockDim.y; token < tokens(); token += gridDim.y * blockDim.y) {
      visit(token + threadIdx.y);
    }
  }

 private:
  __device__ int first() const {
    return kAllHeads && blockIdx.x > 0 ? qkv_.heads + (blockIdx.x - 1) * qkv_.kv_heads : blockIdx.x;
  }
  __device__ int count() const { return !kAllHeads ? 1 : blockIdx.x == 0 ? qkv_.heads : qkv_.kv_heads; }
  __device__ int pairs_of_a_head() const { return static_cast<int>(qkv_.head_size) / 2; }

  AttentionShape qkv_;
  int rotated_pairs_;
};

// N pairs of the block's heads, from `first`. A token past the end, and pairs past the last, read zeros and write
// nothing.
template <int N, bool kAllHeads>
class OwnPairs {
 public:
  __device__ OwnPairs(const RotaryShape& shape, const int32_t* first_visible, int first = threadIdx.x * N)
      : heads_(shape),
        first_visible_(first_visible),
        place_(heads_.place(first)),
        exist_(first < heads_.pairs()),
        short_context_(shape.short_context),
        weight_offset_(shape.weight_offset) {
    const int index = heads_.index_in_head(first);
    const bool rotates = index < shape.pairs;
    frequencies_ = map(Span<N>{}, [&](int i) { return rotates ? shape.frequencies[index + i] : 0; });
    long_frequencies_ = map(Span<N>{}, [&](int i) {
      return rotates && short_context_ > 0 ? shape.frequencies[shape.pairs + index + i] : 0;
    });
    magnitude_ = rotates ? shape.magnitude : 1;
  }

  __device__ Pairs<Bf16s<N>> read(const Bf16* tensor, int token) const {
    return holds(token) ? read_row(tensor + heads_.start(token)) : Pairs<Bf16s<N>>{};
  }

  template <class Pack>
  __device__ void write(Bf16* tensor, int token, const Pairs<Pack>& values) const {
    if (holds(token)) write_row(tensor + heads_.start(token), values);
  }

  template <class T>
  __device__ auto read_row(const T* row) const {
    return Pairs<decltype(load(row, Span<N>{}))>{load(row, Span<N>{place_.a}), load(row, Span<N>{place_.b})};
  }

  template <class T, class Pack>
  __device__ void write_row(T* row, const Pairs<Pack>& values) const {
    store(row, Span<N>{place_.a}, values.a);
    store(row, Span<N>{place_.b}, values.b);
  }

  __device__ Pairs<Floats<N>> read_weight(const Bf16* weight) const { return with_offset(read_row(weight)); }

  // The same through shared memory, so that the block reads it once. Zeros for a null weight.
  __device__ Pairs<Floats<N>> share_weight(const Bf16* weight) const {
    constexpr int kWidestTeam = kAllHeads ? kThreads<true> : kLargestHead / 2 / N;
    __shared__ Pairs<Bf16s<N>[kWidestTeam]> copy;
    if (weight == nullptr) return {};
    if (exist_ && threadIdx.y == 0) {
      const Pairs<Bf16s<N>> own = read_row(weight);
      copy.a[threadIdx.x] = own.a;
      copy.b[threadIdx.x] = own.b;
    }
    __syncthreads();
    return exist_ ? with_offset({copy.a[threadIdx.x], copy.b[threadIdx.x]}) : Pairs<Floats<N>>{};
  }

  __device__ Position position(int token) const {
    if (!holds(token)) return {};
    return {static_cast<float>(position_of(token, heads_.length(), first_visible_)),
            short_context_ > 0 && is_in_longer_document(token, heads_.length(), first_visible_, short_context_)};
  }

  template <class Pack>
  __device__ Pairs<Floats<N>> rotate(const Pairs<Pack>& x, Position at) const {
    Pairs<Floats<N>> rotated;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float angle = reduce_angle(__fmul_rn(at.steps, at.is_long ? long_frequencies_[i] : frequencies_[i]));
      const float sine = __sinf(angle) * magnitude_, cosine = __cosf(angle) * magnitude_;
      rotated.a[i] = x.a[i] * cosine - x.b[i] * sine;
      rotated.b[i] = x.b[i] * cosine + x.a[i] * sine;
    }
    return rotated;
  }

 private:
  __device__ bool holds(int token) const { return token < heads_.tokens() && exist_; }

  __device__ Pairs<Floats<N>> with_offset(Pairs<Bf16s<N>> w) const {
    return {map(Span<N>{}, [&](int i) { return w.a[i] + weight_offset_; }),
            map(Span<N>{}, [&](int i) { return w.b[i] + weight_offset_; })};
  }

  BlockHeads<kAllHeads> heads_;
  const int32_t* first_visible_;
  Pairs<int> place_;
  bool exist_;
  int short_context_;
  float weight_offset_, magnitude_;
  Floats<N> frequencies_, long_frequencies_;
};

template <int N>
__device__ float square_sum(const Pairs<Bf16s<N>>& x) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) squares += x.a[i] * x.a[i] + x.b[i] * x.b[i];
  return squares;
}

template <int N>
__device__ Pairs<Floats<N>> normalise(const Pairs<Bf16s<N>>& x, float rstd, const Pairs<Floats<N>>& w) {
  return {map(Span<N>{}, [&](int i) { return x.a[i] * (rstd * w.a[i]); }),
          map(Span<N>{}, [&](int i) { return x.b[i] * (rstd * w.b[i]); })};
}

// The sums of x * x, and of g * x.
template <int N>
__device__ Floats<2> backward_sums(const Pairs<Bf16s<N>>& x, const Pairs<Floats<N>>& d, const Pairs<Floats<N>>& w) {
  Floats<2> sums{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    sums += {{x.a[i] * x.a[i] + x.b[i] * x.b[i], d.a[i] * w.a[i] * x.a[i] + d.b[i] * w.b[i] * x.b[i]}};
  }
  return sums;
}

struct NormGradient {
  // `totals` are the backward_sums of the whole norm.
  __device__ NormGradient(Floats<2> totals, float per_element, float epsilon) {
    rstd = rsqrtf(totals[0] * per_element + epsilon);
    mean_g_n = totals[1] * per_element * rstd;
  }

  // Turns d into d_x, and adds to d_weight.
  template <int N>
  __device__ void apply(Pairs<Floats<N>>& d, const Pairs<Bf16s<N>>& x, const Pairs<Floats<N>>& w,
                        Pairs<Floats<N>>& d_weight) const {
    const auto to_half = [&](Floats<N>& d_half, const Bf16s<N>& x_half, const Floats<N>& w_half, Floats<N>& sums) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float n = x_half[i] * rstd;
        sums[i] += d_half[i] * n;
        d_half[i] = (d_half[i] * w_half[i] - n * mean_g_n) * rstd;
      }
    };
    to_half(d.a, x.a, w.a, d_weight.a);
    to_half(d.b, x.b, w.b, d_weight.b);
  }

  float rstd, mean_g_n;
};

template <int N, bool kAllHeads>
__global__ void __launch_bounds__(kThreads<kAllHeads>, kForwardBlocksPerMultiprocessor<kAllHeads>)
    rotary_kernel(op::Rotary<Bf16> args) {
  const BlockHeads<kAllHeads> heads(args.shape);
  const OwnPairs<N, kAllHeads> own(args.shape, args.first_visible);
  if (heads.are_values()) {
    return heads.for_each_token([&](int token) { own.write(args.out, token, own.read(args.qkv, token)); });
  }
  const Bf16* weight = heads.are_queries() ? args.query_weight : args.key_weight;
  const Pairs<Floats<N>> w = own.share_weight(weight);
  const float per_element = 0.5f / heads.pairs();

  heads.for_each_token([&](int token) {
    const Pairs<Bf16s<N>> x = own.read(args.qkv, token);
    const Position position = own.position(token);
    Pairs<Floats<N>> y{to_float(x.a), to_float(x.b)};
    if (weight != nullptr) y = normalise(x, rsqrtf(sum_team(square_sum(x)) * per_element + args.shape.epsilon), w);
    own.write(args.out, token, own.rotate(y, position));
  });
}

// For heads with weights.
template <int N, bool kAllHeads>
__global__ void __launch_bounds__(kThreads<kAllHeads>) rotary_backward_kernel(op::RotaryBackward<Bf16> args) {
  const BlockHeads<kAllHeads> heads(args.shape);
  const OwnPairs<N, kAllHeads> own(args.shape, args.first_visible);
  if (heads.are_values()) {
    return heads.for_each_token([&](int token) { own.write(args.d_qkv, token, own.read(args.d_out, token)); });
  }
  const Pairs<Floats<N>> w = own.share_weight(heads.are_queries() ? args.query_weight : args.key_weight);
  const float per_element = 0.5f / heads.pairs();

  Pairs<Floats<N>> d_weight{};
  heads.for_each_token([&](int token) {
    const Pairs<Bf16s<N>> x = own.read(args.qkv, token);
    Pairs<Floats<N>> d = own.rotate(own.read(args.d_out, token), -own.position(token));
    NormGradient(sum_team(backward_sums(x, d, w)), per_element, args.shape.epsilon).apply(d, x, w, d_weight);
    own.write(args.d_qkv, token, d);
  });

  if (args.d_query_weight == nullptr) return;
  const auto leave = [&](const Floats<N>& half, bool is_first) {
    sum_across_teams<kThreads<kAllHeads>>(half, heads.pairs(), [&](auto at, const auto& sums) {
      const Pairs<int> place = heads.place(at.first);
      store(heads.partial(args.scratch), decltype(at){is_first ? place.a : place.b}, sums);
    });
  };
  leave(d_weight.a, true);
  leave(d_weight.b, false);
}

using OnePair = OwnPairs<1, true>;

template <class Args, class Visit>
__device__ void for_own_pairs(const Args& args, Visit visit) {
  const int pairs = BlockHeads<true>(args.shape).pairs();
#pragma unroll 1
  for (int pair = threadIdx.x; pair < pairs; pair += blockDim.x) visit(OnePair(args.shape, args.first_visible, pair));
}

__global__ void __launch_bounds__(kThreads<true>) rotary_looping_kernel(op::Rotary<Bf16> args) {
  const BlockHeads<true> heads(args.shape);
  const Bf16* weight = heads.are_queries() ? args.query_weight : args.key_weight;
  heads.for_each_token([&](int token) {
    if (heads.are_values()) {
      return for_own_pairs(args, [&](const OnePair& own) { own.write(args.out, token, own.read(args.qkv, token)); });
    }
    float squares = 0;
    for_own_pairs(args, [&](const OnePair& own) { squares += square_sum(own.read(args.qkv, token)); });
    const float rstd = rsqrtf(sum_team(squares) * (0.5f / heads.pairs()) + args.shape.epsilon);
    for_own_pairs(args, [&](const OnePair& own) {
      const Pairs<Floats<1>> y = normalise(own.read(args.qkv, token), rstd, own.read_weight(weight));
      own.write(args.out, token, own.rotate(y, own.position(token)));
    });
  });
}

// It sums the weight's gradient in scratch, where each thread has its own elements.
__global__ void __launch_bounds__(kThreads<true>) rotary_looping_backward_kernel(op::RotaryBackward<Bf16> args) {
  const BlockHeads<true> heads(args.shape);
  const Bf16* weight = heads.are_queries() ? args.query_weight : args.key_weight;
  heads.for_each_token([&](int token) {
    if (heads.are_values()) {
      return for_own_pairs(args,
                           [&](const OnePair& own) { own.write(args.d_qkv, token, own.read(args.d_out, token)); });
    }
    const auto d_of = [&](const OnePair& own) { return own.rotate(own.read(args.d_out, token), -own.position(token)); };
    Floats<2> sums{};
    for_own_pairs(args, [&](const OnePair& own) {
      sums += backward_sums(own.read(args.qkv, token), d_of(own), own.read_weight(weight));
    });
    const NormGradient gradient(sum_team(sums), 0.5f / heads.pairs(), args.shape.epsilon);
    float* partial = heads.partial(args.scratch);
    const bool is_first_token = token == blockIdx.y;
    for_own_pairs(args, [&](const OnePair& own) {
      Pairs<Floats<1>> d = d_of(own), d_weight = is_first_token ? Pairs<Floats<1>>{} : own.read_row(partial);
      gradient.apply(d, own.read(args.qkv, token), own.read_weight(weight), d_weight);
      own.write(args.d_qkv, token, d);
      own.write_row(partial, d_weight);
    });
  });
}

struct RotaryTiling {
  RotaryTiling(const RotaryShape& shape, bool all_heads, int64_t most_parts) {
    const AttentionShape& qkv = shape.qkv;
    const int64_t pairs = (all_heads ? qkv.heads : 1) * qkv.head_size / 2;
    packed =
        qkv.head_size % (2 * kBf16Pack) == 0 && shape.pairs % kBf16Pack == 0 && pairs <= kThreads<true> * kBf16Pack;
    const unsigned threads = packed ? pairs / kBf16Pack : pairs;
    if (!all_heads) {
      block.x = std::bit_ceil(threads);
      block.y = kThreads<false> / block.x;
    } else if (packed) {
      block.x = threads < kLanes ? std::bit_ceil(threads) : round_up(threads, kLanes);
      block.y = kThreads<true> / block.x;
    } else {
      block.x = std::min<int64_t>(round_up(threads, kLanes), kThreads<true>);
    }
    grid.x = all_heads ? 3 : qkv.heads + 2 * qkv.kv_heads;
    grid.y = std::min(ceil_div(qkv.sequences * qkv.length, block.y), most_parts);
  }

  bool packed;
  dim3 grid, block;
};

}  // namespace

template <>
void run(Context& context, const op::Rotary<Bf16>& args) {
  const bool all_heads = args.shape.norms_all_heads && args.query_weight != nullptr;
  // Three blocks to a part would not fill a card, and the forward pass leaves no partial sums.
  const RotaryTiling tiling(args.shape, all_heads, (all_heads ? 2 : 1) * kMostRotaryParts);
  const auto for_one_head = tiling.packed ? rotary_kernel<kBf16Pack, false> : rotary_kernel<1, false>;
  const auto for_all_heads = tiling.packed ? rotary_kernel<kBf16Pack, true> : rotary_looping_kernel;
  launch(context, "launching the rotary embedding", all_heads ? for_all_heads : for_one_head, tiling.grid, tiling.block,
         args);
}

template <>
void run(Context& context, const op::RotaryBackward<Bf16>& args) {
  if (args.query_weight == nullptr) {
    // Without a norm, the backward pass is the opposite rotation.
    RotaryShape opposite = args.shape;
    for (float& frequency : opposite.frequencies) frequency = -frequency;
    return run(context, op::Rotary<Bf16>{opposite, args.d_out, args.first_visible, nullptr, nullptr, args.d_qkv});
  }
  const AttentionShape& qkv = args.shape.qkv;
  const bool all_heads = args.shape.norms_all_heads;
  const RotaryTiling tiling(args.shape, all_heads, kMostRotaryParts);
  const auto for_one_head = tiling.packed ? rotary_backward_kernel<kBf16Pack, false> : rotary_backward_kernel<1, false>;
  const auto for_all_heads = tiling.packed ? rotary_backward_kernel<kBf16Pack, true> : rotary_looping_backward_kernel;
  launch(context, "launching the rotary embedding's backward pass", all_heads ? for_all_heads : for_one_head,
         tiling.grid, tiling.block, args);
  if (args.d_query_weight == nullptr) return;
  const auto partials_of = [&](int64_t heads) {
    return all_heads ? MatrixShape{tiling.grid.y, heads * qkv.head_size}
                     : MatrixShape{heads * tiling.grid.y, qkv.head_size};
  };
  const auto* of_queries = reinterpret_cast<const float*>(args.scratch);
  const float* of_keys = of_queries + qkv.heads * tiling.grid.y * qkv.head_size;
  add_partial_sums(context, {partials_of(qkv.heads), of_queries, args.d_query_weight, nullptr});
  add_partial_sums(context, {partials_of(qkv.kv_heads), of_keys, args.d_key_weight, nullptr});
}

}  // namespace snug::cuda
