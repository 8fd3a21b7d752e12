// Forward:  y = x, or with a weight n * weight, where n = x * rstd. Each pair (a, b) of y becomes
//           (a cos - b sin, b cos + a sin), at the angle position * frequency.
// Backward: d = d_out rotated the other way. With a weight: g = d * weight;  d_x = (g - n * mean(g * n)) * rstd;
//           d_weight += d * n, over the tokens and the heads.
//
// A block keeps to one head, and a team of its threads takes one token at a time. A thread holds the same pairs
// throughout: 16 bytes of each half of the head, or single elements if 16 does not divide the head size. Sines are
// computed, not read. Bound by memory: 4 bytes an element each way, and 6 backward with a weight.
#include <bit>

#include "kernels/cuda/column_sum.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/partials.hpp"
#include "kernels/cuda/positions.cuh"
#include "kernels/cuda/reduce.cuh"
#include "ops/attention.hpp"

namespace snug::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kForwardBlocksPerMultiprocessor = 3;  // left alone, ptxas spills to fit four

// A thread's pairs: their elements in a head's first half, and those in its second.
template <class Pack>
struct Pairs {
  Pack a, b;
};

// The hardware's sine is good only near zero. This reduces modulo 2 pi, held in two floats, to within 2^-22 radians.
__device__ float reduce_angle(float angle) {
  constexpr double kTwoPi = 6.283185307179586;
  constexpr float kHigh = kTwoPi, kLow = kTwoPi - kHigh, kInverse = 1 / kTwoPi;
  const float turns = rintf(angle * kInverse);
  return fmaf(-turns, kLow, fmaf(-turns, kHigh, angle));
}

// This thread's part of its block's head. A token past the end, and a thread past the pairs, read zeros and write
// nothing.
template <int N>
class OwnPairs {
 public:
  __device__ OwnPairs(const RotaryShape& shape, const int32_t* first_visible)
      : qkv_(shape.qkv), first_visible_(first_visible) {
    frequencies_ = map(at(), [&](int i) { return shape.frequencies[at().first + i]; });
  }

  __device__ int pairs() const { return static_cast<int>(qkv_.head_size) / 2; }
  __device__ bool is_query() const { return blockIdx.x < qkv_.heads; }
  __device__ bool is_value() const { return blockIdx.x >= qkv_.heads + qkv_.kv_heads; }

  // All teams make as many calls, for the sake of the sums within them.
  template <class Visit>
  __device__ void for_each_token(Visit visit) const {
#pragma unroll 1
    for (int first = blockIdx.y * blockDim.y; first < tokens(); first += gridDim.y * blockDim.y) {
      visit(first + threadIdx.y);
    }
  }

  __device__ Pairs<Bf16s<N>> read(const Bf16* tensor, int token) const {
    return holds(token) ? read_head(tensor + head_start(token)) : Pairs<Bf16s<N>>{};
  }

  template <class Pack>
  __device__ void write(Bf16* tensor, int token, const Pairs<Pack>& values) const {
    if (!holds(token)) return;
    store(tensor + head_start(token), at(), values.a);
    store(tensor + head_start(token) + pairs(), at(), values.b);
  }

  // Through shared memory, so that the block reads it once. Zeros for a null weight.
  __device__ Pairs<Bf16s<N>> read_weight(const Bf16* weight) const {
    __shared__ Bf16s<N> copy[kLargestHead / N];
    if (weight == nullptr) return {};
    if (const int i = thread_in_block(); i * N < qkv_.head_size) copy[i] = load(weight, Span<N>{i * N});
    __syncthreads();
    return at().first < pairs() ? read_head(reinterpret_cast<const Bf16*>(copy)) : Pairs<Bf16s<N>>{};
  }

  __device__ float position(int token) const {
    return holds(token) ? position_of(token, qkv_.length, first_visible_) : 0;
  }

  template <class Pack>
  __device__ Pairs<Floats<N>> rotate(const Pairs<Pack>& x, float steps) const {
    Pairs<Floats<N>> rotated;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float angle = reduce_angle(__fmul_rn(steps, frequencies_[i]));
      const float sine = __sinf(angle), cosine = __cosf(angle);
      rotated.a[i] = x.a[i] * cosine - x.b[i] * sine;
      rotated.b[i] = x.b[i] * cosine + x.a[i] * sine;
    }
    return rotated;
  }

 private:
  __device__ static Span<N> at() { return {threadIdx.x * N}; }
  __device__ int tokens() const { return static_cast<int>(qkv_.sequences * qkv_.length); }
  __device__ bool holds(int token) const { return token < tokens() && at().first < pairs(); }
  __device__ int64_t head_start(int token) const { return (int64_t{token} * gridDim.x + blockIdx.x) * qkv_.head_size; }
  __device__ Pairs<Bf16s<N>> read_head(const Bf16* head) const {
    return {load(head, at()), load(head + pairs(), at())};
  }

  AttentionShape qkv_;
  const int32_t* first_visible_;
  Floats<N> frequencies_;
};

template <int N>
__global__ void __launch_bounds__(kThreads, kForwardBlocksPerMultiprocessor) rotary_kernel(op::Rotary<Bf16> args) {
  const OwnPairs<N> own(args.shape, args.first_visible);
  if (own.is_value()) {
    return own.for_each_token([&](int token) { own.write(args.out, token, own.read(args.qkv, token)); });
  }
  const Bf16* weight = own.is_query() ? args.query_weight : args.key_weight;
  const Pairs<Bf16s<N>> w = own.read_weight(weight);
  const float per_element = 0.5f / own.pairs();

  own.for_each_token([&](int token) {
    const Pairs<Bf16s<N>> x = own.read(args.qkv, token);
    const float position = own.position(token);
    Pairs<Floats<N>> y{to_float(x.a), to_float(x.b)};
    if (weight != nullptr) {
      float squares = 0;
#pragma unroll
      for (int i = 0; i < N; ++i) squares += x.a[i] * x.a[i] + x.b[i] * x.b[i];
      const float rstd = rsqrtf(sum_team(squares) * per_element + args.shape.epsilon);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        y.a[i] *= rstd * w.a[i];
        y.b[i] *= rstd * w.b[i];
      }
    }
    own.write(args.out, token, own.rotate(y, position));
  });
}

// For heads with weights.
template <int N>
__global__ void __launch_bounds__(kThreads) rotary_backward_kernel(op::RotaryBackward<Bf16> args) {
  const OwnPairs<N> own(args.shape, args.first_visible);
  if (own.is_value()) {
    return own.for_each_token([&](int token) { own.write(args.d_qkv, token, own.read(args.d_out, token)); });
  }
  const Pairs<Bf16s<N>> w = own.read_weight(own.is_query() ? args.query_weight : args.key_weight);
  const float per_element = 0.5f / own.pairs();

  Pairs<Floats<N>> d_weight{};
  own.for_each_token([&](int token) {
    const Pairs<Bf16s<N>> x = own.read(args.qkv, token);
    Pairs<Floats<N>> d = own.rotate(own.read(args.d_out, token), -own.position(token));
    Floats<2> totals{};  // of x * x, and of g * x
#pragma unroll
    for (int i = 0; i < N; ++i) {
      totals += {{x.a[i] * x.a[i] + x.b[i] * x.b[i], d.a[i] * w.a[i] * x.a[i] + d.b[i] * w.b[i] * x.b[i]}};
    }
    totals = sum_team(totals);
    const float rstd = rsqrtf(totals[0] * per_element + args.shape.epsilon);
    const float mean_g_n = totals[1] * per_element * rstd;
    const auto through_norm = [&](Floats<N>& d_half, const Bf16s<N>& x_half, const Bf16s<N>& w_half, Floats<N>& sums) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float n = x_half[i] * rstd;
        sums[i] += d_half[i] * n;
        d_half[i] = (d_half[i] * w_half[i] - n * mean_g_n) * rstd;
      }
    };
    through_norm(d.a, x.a, w.a, d_weight.a);
    through_norm(d.b, x.b, w.b, d_weight.b);
    own.write(args.d_qkv, token, d);
  });

  if (args.d_query_weight == nullptr) return;
  float* partial = reinterpret_cast<float*>(args.scratch) + (blockIdx.x * gridDim.y + blockIdx.y) * 2 * own.pairs();
  const auto leave = [&](const Floats<N>& half, float* to) {
    sum_across_teams<kThreads>(half, own.pairs(), [&](auto at, const auto& sums) { store(to, at, sums); });
  };
  leave(d_weight.a, partial);
  leave(d_weight.b, partial + own.pairs());
}

struct RotaryTiling {
  explicit RotaryTiling(const AttentionShape& qkv) : packed(qkv.head_size % (2 * kBf16Pack) == 0) {
    block.x = std::bit_ceil<unsigned>(qkv.head_size / 2 / (packed ? kBf16Pack : 1));
    block.y = kThreads / block.x;
    grid.x = qkv.heads + 2 * qkv.kv_heads;
    grid.y = std::min(ceil_div(qkv.sequences * qkv.length, block.y), kMostRotaryParts);
  }

  bool packed;
  dim3 grid, block;
};

}  // namespace

template <>
void run(Context& context, const op::Rotary<Bf16>& args) {
  const RotaryTiling tiling(args.shape.qkv);
  launch(context, "launching the rotary embedding", tiling.packed ? rotary_kernel<kBf16Pack> : rotary_kernel<1>,
         tiling.grid, tiling.block, args);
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
  const RotaryTiling tiling(qkv);
  launch(context, "launching the rotary embedding's backward pass",
         tiling.packed ? rotary_backward_kernel<kBf16Pack> : rotary_backward_kernel<1>, tiling.grid, tiling.block,
         args);
  if (args.d_query_weight == nullptr) return;
  const auto* of_queries = reinterpret_cast<const float*>(args.scratch);
  const float* of_keys = of_queries + qkv.heads * tiling.grid.y * qkv.head_size;
  add_partial_sums(context, {{qkv.heads * tiling.grid.y, qkv.head_size}, of_queries, args.d_query_weight, nullptr});
  add_partial_sums(context, {{qkv.kv_heads * tiling.grid.y, qkv.head_size}, of_keys, args.d_key_weight, nullptr});
}

}  // namespace snug::cuda
