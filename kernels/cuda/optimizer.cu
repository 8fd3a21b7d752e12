// The gradient norm, SAM's ascent, and AdamW as torch.optim.AdamW has it, with g the clipped gradient:
//   m += (g - m) * (1 - beta1);  v = v * beta2 + g^2 * (1 - beta2)
//   p = p * (1 - lr * decay) - lr / correction1 * m / (sqrt(v / correction2) + epsilon)
//
// All are grid-stride loops over the flat buffers in 16-byte packs, and are bound by memory: 4 bytes a parameter for
// the norm, 10 for the ascent, 30 for the update. The squares of a pack are summed in fp32, and all else in double.
#include <math_constants.h>

#include "kernels/cuda/adamw.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/partials.hpp"
#include "kernels/cuda/reduce.cuh"
#include "ops/optimizer.hpp"

namespace snug::cuda {
namespace {

constexpr int kSquaresInFlight = 4;
constexpr int kUpdatesInFlight = 2;

// Writes this block's partial sum, and returns whether it is the last block to do so.
__device__ bool arrives_last(const op::SquareSum<Bf16>& args, double sum) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    reinterpret_cast<double*>(args.scratch)[blockIdx.x] = sum;
    __threadfence();
    // The last increment wraps the count to zero, for the next launch.
    is_last = atomicInc(reinterpret_cast<unsigned*>(&args.totals->arrivals), gridDim.x - 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  return is_last;
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads) square_sum_kernel(op::SquareSum<Bf16> args, const T* array) {
  double sum = 0;
  const auto fetch = [&](auto at) { return load(array, at); };
  for_each_span<16 / sizeof(T), kSquaresInFlight>(whole_grid(), args.count, fetch, [&]<int N>(Span<N>, const auto& x) {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) squares += x[i] * x[i];
    sum += squares;
  });
  if (!arrives_last(args, sum_team(sum))) return;

  // In the order of the blocks, not of their arrival, so that the bits repeat.
  const auto* partials = reinterpret_cast<const double*>(args.scratch);
  sum = 0;
  for (unsigned part = threadIdx.x; part < gridDim.x; part += kBlockThreads) sum += __ldcg(partials + part);
  sum = sum_team(sum);
  if (threadIdx.x == 0) args.totals->grad_squares += sum;
}

__global__ void latch_failure_kernel(op::LatchFailure<Bf16> args) {
  if (*args.has_failed != 0 || !isfinite(args.totals->loss)) args.totals->grad_squares = CUDART_NAN;
  if (!is_finite(*args.totals)) *args.has_failed = 1;
}

template <int N>
struct Slope {
  Floats<N> gradient, master;
};

__global__ void __launch_bounds__(kBlockThreads) ascend_kernel(op::Ascend<Bf16> args) {
  __shared__ float shared_length;
  if (threadIdx.x == 0) {
    const StepTotals totals = *args.totals;
    shared_length = is_finite(totals) ? static_cast<float>(args.rho / (sqrt(totals.grad_squares) + 1e-12)) : NAN;
  }
  __syncthreads();
  const float length = shared_length;

  const auto fetch = [&]<int N>(Span<N> at) { return Slope<N>{load(args.gradient, at), load(args.master, at)}; };
  for_each_span<kFloatPack, kUpdatesInFlight>(whole_grid(), args.count, fetch, [&]<int N>(Span<N> at, Slope<N> p) {
#pragma unroll
    for (int i = 0; i < N; ++i) p.master[i] += length * p.gradient[i];
    store(static_cast<Bf16*>(args.out.data), at, p.master);
  });
}

template <int N>
struct Parameters {
  Floats<N> gradient, master, first, second;
};

__global__ void __launch_bounds__(kBlockThreads) adamw_kernel(op::AdamW<Bf16> args) {
  const AdamWStep step = AdamWStep::read(args);
  if (!step.is_finite) return;

  const auto fetch = [&]<int N>(Span<N> at) {
    return Parameters<N>{load(args.gradient, at), load(args.master, at), load(args.first_moment, at),
                         load(args.second_moment, at)};
  };
  for_each_span<kFloatPack, kUpdatesInFlight>(whole_grid(), args.count, fetch, [&]<int N>(Span<N> at, Parameters<N> p) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      step.update_moments(p.gradient[i], p.first[i], p.second[i]);
      if (at.first + i < args.decayed) p.master[i] *= step.shrink;
      p.master[i] -= step.size * (p.first[i] / step.divisor(sqrtf(p.second[i])));
    }
    store(args.master, at, p.master);
    store(args.first_moment, at, p.first);
    store(args.second_moment, at, p.second);
    if (args.rounded != nullptr) store(args.rounded, at, p.master);
  });
}

// Few enough blocks that each amortizes its read of the totals over several iterations.
unsigned update_blocks(const Context& context, int64_t count) {
  return grid_size(count, kFloatPack * kUpdatesInFlight, 12 * context.multiprocessors);
}

}  // namespace

template <>
void run(Context& context, const op::SquareSum<Bf16>& args) {
  const unsigned parts = grid_size(args.count, kFloatPack * kSquaresInFlight, kMostSquareSumParts);
  args.x.visit(
      [&]<class T>(T* x) { launch(context, "summing squares", square_sum_kernel<T>, parts, kBlockThreads, args, x); });
}

template <>
void run(Context& context, const op::LatchFailure<Bf16>& args) {
  launch(context, "latching a failure", latch_failure_kernel, 1, 1, args);
}

template <>
void run(Context& context, const op::Ascend<Bf16>& args) {
  launch(context, "launching the ascent", ascend_kernel, update_blocks(context, args.count), kBlockThreads, args);
}

template <>
void run(Context& context, const op::AdamW<Bf16>& args) {
  launch(context, "launching AdamW", adamw_kernel, update_blocks(context, args.count), kBlockThreads, args);
}

}  // namespace snug::cuda
