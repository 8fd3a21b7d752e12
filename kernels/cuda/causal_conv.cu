// out[t] = silu(p[t]), where p[t] is the sum of weight[d] * x[t - d] over the distances d within the document.
// Backward, with e = d_out * silu'(p): d_x[t - d] += weight[d] * e[t], and d_weight[d] += x[t - d] * e[t].
//
// A thread takes four channels through a run of tokens, eight in flight, with the latest x and the unfinished d_x in
// its registers. It starts three tokens early, and backward it ends three late. Each run leaves its share of d_weight
// in scratch. Bound by memory: 4 bytes an element forward, and 6 backward.
#include "kernels/cuda/column_sum.hpp"
#include "kernels/cuda/delta_layout.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/positions.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/swiglu.cuh"

namespace snug::cuda {
namespace {

constexpr int kThreads = 128, kInFlight = 8, kPast = kMostConvTaps - 1;
using Own = Span<ConvRuns::kChannels>;
using Values = Floats<Own::kSize>;
using Stored = Bf16s<Own::kSize>;

// A block's weights or their gradients, as they lie in memory. A thread's own are strided there, so they pass through
// here, with a gap after every 32 that spreads the threads over the banks.
class BlockWeights {
 public:
  __device__ explicit BlockWeights(const ConvShape& shape)
      : taps_(shape.taps),
        first_(int64_t{blockIdx.x} * kThreads * Own::kSize * taps_),
        count_(min(shape.channels * taps_ - first_, int64_t{kThreads * Own::kSize} * taps_)) {}

  // By distance. Those beyond the taps are zero.
  __device__ void read(const Bf16* weight, Values (&own)[kMostConvTaps]) const {
    for (int at = threadIdx.x; at < count_; at += kThreads) staged(at) = load(weight + first_, Span<1>{at})[0];
    __syncthreads();
#pragma unroll
    for (int d = 0; d < kMostConvTaps; ++d)
      own[d] = map(Own{}, [&](int i) { return holds(i, d) ? staged(place(i, d)) : 0; });
  }

  __device__ void write(float* sums, const Values (&own)[kMostConvTaps]) const {
#pragma unroll
    for (int at = 0; at < kMostConvTaps * Own::kSize; ++at) {
      const int d = at / Own::kSize, i = at % Own::kSize;
      if (holds(i, d)) staged(place(i, d)) = own[d][i];
    }
    __syncthreads();
    for (int at = threadIdx.x; at < count_; at += kThreads) sums[first_ + at] = staged(at);
  }

 private:
  __device__ static float& staged(int at) {
    constexpr int kCount = kThreads * Own::kSize * kMostConvTaps;
    __shared__ float values[kCount + kCount / kLanes];
    return values[at + at / kLanes];
  }
  __device__ int place(int channel, int distance) const {
    return (threadIdx.x * Own::kSize + channel + 1) * taps_ - 1 - distance;
  }
  __device__ bool holds(int channel, int distance) const {
    return distance < taps_ && place(channel, distance) < count_;
  }

  int taps_;
  int64_t first_;
  int count_;
};

// The latest x of a thread's channels, by distance. Those before the document are zero.
struct Window {
  __device__ void push(Stored next, int position) {
#pragma unroll
    for (int d = kPast; d > 0; --d) x[d] = position == 0 ? Stored{} : x[d - 1];
    x[0] = next;
  }

  __device__ float sum(const Values (&weights)[kMostConvTaps], int channel) const {
    float total = 0;
#pragma unroll
    for (int d = 0; d < kMostConvTaps; ++d) total = fmaf(weights[d][channel], x[d][channel], total);
    return total;
  }

  Stored x[kMostConvTaps] = {};
};

struct Token {
  Stored x, d_out;
  int position;
};

// Calls use(t, fetch(t)) in order.
template <class Fetch, class Use>
__device__ void for_each_token(int begin, int end, Fetch fetch, Use use) {
#pragma unroll 1
  for (int first = begin; first < end; first += kInFlight) {
    Token fetched[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < end) fetched[i] = fetch(first + i);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i < end) use(first + i, fetched[i]);
    }
  }
}

// This thread's channels and tokens.
struct Run {
  __device__ Run(const ConvShape& shape, int run_tokens)
      : channels(shape.channels),
        first_channel((blockIdx.x * kThreads + threadIdx.x) * Own::kSize),
        tokens(first_channel < channels ? shape.sequences * shape.length : 0),
        begin(blockIdx.y * run_tokens),
        end(min(begin + run_tokens, tokens)) {}

  __device__ Own at(int token) const { return {int64_t{token} * channels + first_channel}; }

  int channels, first_channel, tokens, begin, end;
};

__global__ void __launch_bounds__(kThreads) causal_conv_kernel(op::CausalConv<Bf16> args, int run_tokens) {
  const Run run(args.shape, run_tokens);
  Values weights[kMostConvTaps];
  BlockWeights(args.shape).read(args.weight, weights);
  const bool has_history = args.history != nullptr && run.tokens > 0;
  const int last_kept = has_history ? tokens_before_padding(args.first_visible, run.tokens) - 1 : -1;
  Window window;
#pragma unroll
  for (int d = 0; d < kPast; ++d) {
    if (has_history && args.first_visible[0] < 0) window.x[d] = load(args.history, run.at(kPast - 1 - d));
  }
  const auto fetch = [&](int t) {
    return Token{load(args.x, run.at(t)), {}, position_of(t, args.shape.length, args.first_visible)};
  };
  for_each_token(max(run.begin - kPast, 0), run.end, fetch, [&](int t, const Token& token) {
    window.push(token.x, token.position);
#pragma unroll
    for (int d = 0; d < kPast; ++d) {
      if (t == last_kept) store(args.history, run.at(kPast - 1 - d), window.x[d]);
    }
    if (t >= run.begin)
      store(args.out, run.at(t), map(Own{}, [&](int i) { return swiglu(window.sum(weights, i), 1); }));
  });
}

__global__ void __launch_bounds__(kThreads)
    causal_conv_backward_kernel(op::CausalConvBackward<Bf16> args, int run_tokens) {
  const Run run(args.shape, run_tokens);
  const BlockWeights block(args.shape);
  Values weights[kMostConvTaps], d_weights[kMostConvTaps] = {}, d_x[kMostConvTaps] = {};
  block.read(args.weight, weights);
  Window window;
  // Past the last token, everything is zero.
  const auto fetch = [&](int t) {
    if (t >= run.tokens) return Token{};
    return Token{load(args.x, run.at(t)), t >= run.begin ? load(args.d_out, run.at(t)) : Stored{},
                 position_of(t, args.shape.length, args.first_visible)};
  };
  for_each_token(max(run.begin - kPast, 0), run.end + kPast, fetch, [&](int t, const Token& token) {
    window.push(token.x, token.position);
#pragma unroll
    for (int i = 0; i < Own::kSize; ++i) {
      const float d_sum = swiglu_gradients(token.d_out[i], window.sum(weights, i), 1).gate;
#pragma unroll
      for (int d = kPast; d >= 0; --d) {
        d_x[d][i] = fmaf(weights[d][i], d <= token.position ? d_sum : 0, d > 0 ? d_x[max(d - 1, 0)][i] : 0);
        d_weights[d][i] = fmaf(window.x[d][i], t < run.end ? d_sum : 0, d_weights[d][i]);
      }
    }
    if (t - kPast >= run.begin) store(args.d_x, run.at(t - kPast), d_x[kPast]);
  });
  if (args.d_weight == nullptr) return;
  block.write(reinterpret_cast<float*>(args.scratch) + blockIdx.y * args.shape.channels * args.shape.taps, d_weights);
}

unsigned strips_of(const ConvShape& shape) { return ceil_div(shape.channels, kThreads * Own::kSize); }

}  // namespace

template <>
void run(Context& context, const op::CausalConv<Bf16>& args) {
  // The thread that writes the history must be the one that has read it.
  const int64_t run_tokens = args.history != nullptr ? args.shape.length : ConvRuns(args.shape).tokens;
  launch(context, "launching a convolution", causal_conv_kernel,
         dim3(strips_of(args.shape), ceil_div(args.shape.sequences * args.shape.length, run_tokens)), kThreads, args,
         static_cast<int>(run_tokens));
}

template <>
void run(Context& context, const op::CausalConvBackward<Bf16>& args) {
  const ConvRuns runs(args.shape);
  launch(context, "launching a convolution's backward pass", causal_conv_backward_kernel,
         dim3(strips_of(args.shape), runs.count), kThreads, args, static_cast<int>(runs.tokens));
  if (args.d_weight == nullptr) return;
  add_partial_sums(context, {{runs.count, args.shape.channels * args.shape.taps},
                             reinterpret_cast<const float*>(args.scratch),
                             args.d_weight,
                             nullptr});
}

}  // namespace snug::cuda
