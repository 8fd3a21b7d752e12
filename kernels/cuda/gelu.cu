// GELU and its gradient (gelu.cuh).
// A thread has two 16-byte packs of each input in flight. Bound by memory: 4 bytes an element forward, 6 backward.
#include "kernels/cuda/gelu.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/maximum.cuh"
#include "ops/elementwise.hpp"

namespace snug::cuda {
namespace {

constexpr int kInFlight = 2;

__global__ void __launch_bounds__(kBlockThreads) gelu_kernel(op::Gelu<Bf16> args) {
  RunningMaximum maximum;
  for_each_span<kBf16Pack, kInFlight>(
      whole_grid(), args.count, [&](auto at) { return load(args.x, at); },
      [&](auto at, const auto& x) { store(args.out, at, maximum.round(map(at, [&](int i) { return gelu(x[i]); }))); });
  maximum.finish(args.maximum);
}

template <int N>
struct BackwardInputs {
  Bf16s<N> d_out, x;
};

__global__ void __launch_bounds__(kBlockThreads) gelu_backward_kernel(op::GeluBackward<Bf16> args) {
  const auto fetch = [&]<int N>(Span<N> at) { return BackwardInputs<N>{load(args.d_out, at), load(args.x, at)}; };
  RunningMaximum maximum;
  for_each_span<kBf16Pack, kInFlight>(whole_grid(), args.count, fetch, [&](auto at, const auto& in) {
    store(args.d_x, at, maximum.round(map(at, [&](int i) { return in.d_out[i] * gelu_slope(in.x[i]); })));
  });
  maximum.finish(args.maximum);
}

}  // namespace

template <>
void run(Context& context, const op::Gelu<Bf16>& args) {
  clear_maximum(context, args.maximum);
  launch(context, "launching GELU", gelu_kernel, grid_size(args.count, kBf16Pack * kInFlight), kBlockThreads, args);
}

template <>
void run(Context& context, const op::GeluBackward<Bf16>& args) {
  clear_maximum(context, args.maximum);
  launch(context, "launching GELU's backward pass", gelu_backward_kernel, grid_size(args.count, kBf16Pack * kInFlight),
         kBlockThreads, args);
}

}  // namespace snug::cuda
