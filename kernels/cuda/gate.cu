// out = x * f, where f is s = sigmoid(gate) or gate * s. Backward: d_x = d_out * f, and d_gate = d_out * x * f'.
// A thread has two 16-byte packs of each input in flight. Bound by memory: 6 bytes an element forward, 10 backward, and
// 4 for the copies that split and join interleaved heads, where a block takes a row.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/swiglu.cuh"
#include "ops/gate.hpp"

namespace snug::cuda {
namespace {

constexpr int kInFlight = 2;

template <int N>
struct Inputs {
  Bf16s<N> x, gate, d_out;
};

__device__ float opening(OutputGate function, float gate) {
  return sigmoid(gate) * (function == OutputGate::silu ? gate : 1);
}

__global__ void __launch_bounds__(kBlockThreads) gate_kernel(op::Gate<Bf16> args) {
  const auto fetch = [&]<int N>(Span<N> at) { return Inputs<N>{load(args.x, at), load(args.gate, at), {}}; };
  for_each_span<kBf16Pack, kInFlight>(whole_grid(), args.count, fetch, [&](auto at, const auto& in) {
    store(args.out, at, map(at, [&](int i) { return in.x[i] * opening(args.function, in.gate[i]); }));
  });
}

__global__ void __launch_bounds__(kBlockThreads) gate_backward_kernel(op::GateBackward<Bf16> args) {
  const auto fetch = [&]<int N>(Span<N> at) {
    return Inputs<N>{load(args.x, at), load(args.gate, at), load(args.d_out, at)};
  };
  const auto slope = [&](float gate) {
    const float s = sigmoid(gate);
    return opening(args.function, gate) * (1 - s) + (args.function == OutputGate::silu ? s : 0);
  };
  for_each_span<kBf16Pack, kInFlight>(whole_grid(), args.count, fetch, [&](auto at, const auto& in) {
    store(args.d_x, at, map(at, [&](int i) { return in.d_out[i] * opening(args.function, in.gate[i]); }));
    store(args.d_gate, at, map(at, [&](int i) { return in.d_out[i] * in.x[i] * slope(in.gate[i]); }));
  });
}

// Where a column of the block's whole row lies in the two parts.
template <class Args>
__device__ auto* in_parts(const Args& args, int column) {
  const int size = args.shape.head_size, paired = args.shape.pairs * size;
  const int64_t row = blockIdx.x;
  auto* first = args.first + row * (paired + args.shape.rest);
  if (column >= 2 * paired) return first + (column - paired);
  const int head = column / size;
  return (head % 2 == 0 ? first : args.second + row * paired) + (head / 2 * size + column % size);
}

__host__ __device__ int64_t whole_columns(const InterleavedShape& shape) {
  return 2 * shape.pairs * shape.head_size + shape.rest;
}

__global__ void __launch_bounds__(kBlockThreads) deinterleave_kernel(op::Deinterleave<Bf16> args) {
  const int64_t columns = whole_columns(args.shape);
  const auto fetch = [&](auto at) { return load(args.whole + blockIdx.x * columns, at); };
  for_each_span<kBf16Pack, kInFlight>(whole_block(), columns, fetch, [&]<int N>(Span<N> at, const Bf16s<N>& pack) {
    store(in_parts(args, at.first), Span<N>{}, pack);
  });
}

__global__ void __launch_bounds__(kBlockThreads) interleave_kernel(op::Interleave<Bf16> args) {
  const int64_t columns = whole_columns(args.shape);
  const auto fetch = [&]<int N>(Span<N> at) { return load(in_parts(args, at.first), Span<N>{}); };
  for_each_span<kBf16Pack, kInFlight>(whole_block(), columns, fetch, [&](auto at, const auto& pack) {
    store(args.whole + blockIdx.x * columns, at, pack);
  });
}

}  // namespace

template <>
void run(Context& context, const op::Gate<Bf16>& args) {
  launch(context, "launching a gate", gate_kernel, grid_size(args.count, kBf16Pack * kInFlight), kBlockThreads, args);
}

template <>
void run(Context& context, const op::GateBackward<Bf16>& args) {
  launch(context, "launching a gate's backward pass", gate_backward_kernel,
         grid_size(args.count, kBf16Pack * kInFlight), kBlockThreads, args);
}

template <>
void run(Context& context, const op::Deinterleave<Bf16>& args) {
  launch(context, "splitting interleaved heads", deinterleave_kernel, args.shape.rows,
         threads_for_a_row(whole_columns(args.shape), kBf16Pack * kInFlight), args);
}

template <>
void run(Context& context, const op::Interleave<Bf16>& args) {
  launch(context, "interleaving heads", interleave_kernel, args.shape.rows,
         threads_for_a_row(whole_columns(args.shape), kBf16Pack * kInFlight), args);
}

}  // namespace snug::cuda
