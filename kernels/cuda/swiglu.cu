// SwiGLU and its gradient (swiglu.cuh), or the same with GELU (gelu.cuh) for SiLU, times a scale for each row. d_scale
// is the row's sum of d_out * function(gate) * up.
//
// A block takes a row, and a thread has two 16-byte packs of each input in flight. Bound by memory: 6 bytes an output
// forward, 10 backward.
#include "kernels/cuda/gelu.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/maximum.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/swiglu.cuh"
#include "ops/elementwise.hpp"

namespace snug::cuda {
namespace {

constexpr int kInFlight = 2;

template <int N>
struct Inputs {
  Bf16s<N> gate, up, d_out;
};

template <bool kGelu>
__device__ float gated(float gate, float up) {
  return kGelu ? gelu(gate) * up : swiglu(gate, up);
}

template <bool kGelu>
__device__ SwiGluGradients gated_gradients(float d_out, float gate, float up) {
  return kGelu ? SwiGluGradients{d_out * up * gelu_slope(gate), d_out * gelu(gate)} : swiglu_gradients(d_out, gate, up);
}

template <bool kGelu>
__global__ void __launch_bounds__(kBlockThreads) swiglu_kernel(op::SwiGlu<Bf16> args) {
  const int64_t row = blockIdx.x, columns = args.shape.columns;
  const Bf16* x = args.x + 2 * row * columns;
  const float scale = args.scales != nullptr ? args.scales[row] : 1;
  const auto fetch = [&]<int N>(Span<N> at) { return Inputs<N>{load(x, at), load(x + columns, at), {}}; };
  RunningMaximum maximum;
  for_each_span<kBf16Pack, kInFlight>(whole_block(), columns, fetch, [&](auto at, const auto& in) {
    store(args.out + row * columns, at,
          maximum.round(map(at, [&](int i) { return gated<kGelu>(in.gate[i], in.up[i]) * scale; })));
  });
  maximum.finish(args.maximum);
}

template <bool kGelu>
__global__ void __launch_bounds__(kBlockThreads) swiglu_backward_kernel(op::SwiGluBackward<Bf16> args) {
  const int64_t row = blockIdx.x, columns = args.shape.columns;
  const Bf16* x = args.x + 2 * row * columns;
  Bf16* d_x = args.d_x + 2 * row * columns;
  const float scale = args.scales != nullptr ? args.scales[row] : 1;
  const auto fetch = [&]<int N>(Span<N> at) {
    return Inputs<N>{load(x, at), load(x + columns, at), load(args.d_out + row * columns, at)};
  };
  float d_scale = 0;
  RunningMaximum maximum;
  for_each_span<kBf16Pack, kInFlight>(whole_block(), columns, fetch, [&]<int N>(Span<N> at, const Inputs<N>& in) {
    Floats<N> d_gate, d_up;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const SwiGluGradients d = gated_gradients<kGelu>(in.d_out[i], in.gate[i], in.up[i]);
      d_gate[i] = d.gate * scale;
      d_up[i] = d.up * scale;
      d_scale += d.up * in.up[i];
    }
    store(d_x, at, maximum.round(d_gate));
    store(d_x + columns, at, maximum.round(d_up));
  });
  maximum.finish(args.maximum);
  if (args.d_scales == nullptr) return;
  d_scale = sum_team(d_scale);
  if (threadIdx.x == 0) args.d_scales[row] = d_scale;
}

}  // namespace

template <>
void run(Context& context, const op::SwiGlu<Bf16>& args) {
  clear_maximum(context, args.maximum);
  launch(context, "launching SwiGLU", args.function == GateFunction::gelu ? swiglu_kernel<true> : swiglu_kernel<false>,
         args.shape.rows, threads_for_a_row(args.shape.columns, kBf16Pack * kInFlight), args);
}

template <>
void run(Context& context, const op::SwiGluBackward<Bf16>& args) {
  clear_maximum(context, args.maximum);
  launch(context, "launching SwiGLU's backward pass",
         args.function == GateFunction::gelu ? swiglu_backward_kernel<true> : swiglu_backward_kernel<false>,
         args.shape.rows, threads_for_a_row(args.shape.columns, kBf16Pack * kInFlight), args);
}

}  // namespace snug::cuda
