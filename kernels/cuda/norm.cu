// Forward:  s = x + residual;  n = (s - mean) * rstd;  out = n * weight + bias.
// Backward: g = d_out * weight;  d_x = (g - mean(g) - n * mean(g * n)) * rstd + d_residual;
//           d_weight += d_out * n and d_bias += d_out, down the rows.
// RMSNorm has no mean, no mean(g) and no bias. The weight is the stored one plus weight_offset.
//
// norm_rows.cuh has the tiling. Bound by memory: each tensor is read or written once, which makes 4 bytes an element
// forward and 6 backward, or 8 each way with a residual.
#include "kernels/cuda/column_sum.hpp"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/maximum.cuh"
#include "kernels/cuda/norm_rows.cuh"
#include "kernels/cuda/partials.hpp"
#include "ops/norm.hpp"

namespace snug::cuda {
namespace {

constexpr int kForwardBlocksPerMultiprocessor = 2;

template <int N>
__global__ void __launch_bounds__(kNormThreads, kForwardBlocksPerMultiprocessor) norm_kernel(op::Norm<Bf16> args) {
  struct Inputs {
    Bf16s<N> x, residual;
  };
  const int64_t width = args.shape.width;
  const float per_column = 1.0f / width;
  const bool has_residual = args.residual != nullptr;
  const bool centres = args.shape.kind == NormKind::layer;
  const Bf16* weight = stage_weight<N, 0>(args.weight, width);
  const Bf16* bias = stage_weight<N, 1>(args.bias, centres ? width : 0);

  const auto fetch = [&](int64_t row, Span<N> at) {
    return Inputs{load(args.x + row * width, at), has_residual ? load(args.residual + row * width, at) : Bf16s<N>{}};
  };
  // Rounded first, because the backward pass sees only the rounded sum.
  const auto add = [&](const Inputs& in) {
    return has_residual ? round_to_bf16(to_float(in.x) += to_float(in.residual)) : in.x;
  };

  RunningMaximum maximum;
  for_own_rows<N>(args.shape, fetch, add, [&](int64_t row, auto pass) {
    float total = 0;
    pass([&](int, Span<N> at, const Bf16s<N>& s) {
      if (has_residual) store(args.sum + row * width, at, s);
#pragma unroll
      for (int i = 0; i < N; ++i) total += s[i];
    });
    // A true division, so that a constant row is exactly its mean.
    const float mean = centres ? sum_team(total) / width : 0;

    // A pass of its own, as E[s^2] - mean^2 loses its digits when the mean is large.
    float squares = 0;
    pass([&](int, Span<N>, const Bf16s<N>& s) {
#pragma unroll
      for (int i = 0; i < N; ++i) squares += (s[i] - mean) * (s[i] - mean);
    });
    const float rstd = rsqrtf(sum_team(squares) * per_column + args.shape.epsilon);

    pass([&](int, Span<N> at, const Bf16s<N>& s) {
      const Bf16s<N> w = load(weight, at), b = centres ? load(bias, at) : Bf16s<N>{};
      store(args.out + row * width, at, maximum.round(map(at, [&](int i) {
        return (s[i] - mean) * rstd * (w[i] + args.shape.weight_offset) + b[i];
      })));
    });
    if (threadIdx.x == 0 && row < args.shape.rows) store(args.statistics, Span<2>{2 * row}, Floats<2>{{mean, rstd}});
  });
  maximum.finish(args.maximum);
}

template <int N>
__global__ void __launch_bounds__(kNormThreads, 1) norm_backward_kernel(op::NormBackward<Bf16> args) {
  struct Inputs {
    Bf16s<N> s, d_out, d_residual;
  };
  const int64_t width = args.shape.width;
  const float per_column = 1.0f / width;
  const Bf16* weight = stage_weight<N, 0>(args.weight, width);
  float* partials = reinterpret_cast<float*>(args.scratch);
  WeightGradient<N> d_weight(partials + blockIdx.x * width, args.d_weight != nullptr ? width : 0);
  WeightGradient<N> d_bias(partials + (gridDim.x + blockIdx.x) * width, args.d_bias != nullptr ? width : 0);

  const auto fetch = [&](int64_t row, Span<N> at) {
    return Inputs{load(args.x + row * width, at), load(args.d_out + row * width, at),
                  args.d_residual != nullptr ? load(args.d_residual + row * width, at) : Bf16s<N>{}};
  };
  const auto fetch_statistics = [&](int64_t row) {
    return row < args.shape.rows ? load(args.statistics, Span<2>{2 * row}) : Floats<2>{};
  };
  const auto weight_at = [&](Span<N> at) {
    const Bf16s<N> stored = load(weight, at);
    return map(at, [&](int i) { return stored[i] + args.shape.weight_offset; });
  };
  const auto unchanged = [](const Inputs& in) { return in; };

  RunningMaximum maximum;
  Floats<2> statistics = fetch_statistics(first_own_row());
  for_own_rows<N>(args.shape, fetch, unchanged, [&](int64_t row, auto pass) {
    const float mean = statistics[0], rstd = statistics[1];
    statistics = fetch_statistics(row + own_row_stride());
    const auto normalised = [&](const Inputs& in, int i) { return (in.s[i] - mean) * rstd; };

    Floats<2> totals{};  // of g, and of g * n
    pass([&](int slot, Span<N> at, const Inputs& in) {
      const Floats<N> w = weight_at(at);
      const Floats<N> d_out_n = map(at, [&](int i) { return in.d_out[i] * normalised(in, i); });
      d_weight.add(slot, at, d_out_n);
      d_bias.add(slot, at, to_float(in.d_out));
#pragma unroll
      for (int i = 0; i < N; ++i) totals += {{in.d_out[i] * w[i], d_out_n[i] * w[i]}};
    });
    totals = sum_team(totals);
    const float mean_g = args.shape.kind == NormKind::layer ? totals[0] * per_column : 0;
    const float mean_g_n = totals[1] * per_column;

    pass([&](int, Span<N> at, const Inputs& in) {
      const Floats<N> w = weight_at(at);
      store(args.d_x + row * width, at, maximum.round(map(at, [&](int i) {
        return (in.d_out[i] * w[i] - mean_g - normalised(in, i) * mean_g_n) * rstd + in.d_residual[i];
      })));
    });
  });
  maximum.finish(args.maximum);
  d_weight.finish();
  d_bias.finish();
}

}  // namespace

template <>
void run(Context& context, const op::Norm<Bf16>& args) {
  const NormTiling tiling(args.shape, kForwardBlocksPerMultiprocessor * context.multiprocessors);
  clear_maximum(context, args.maximum);
  launch(context, "launching a norm", tiling.held ? norm_kernel<kBf16Pack> : norm_kernel<1>, tiling.blocks,
         tiling.block, args);
}

template <>
void run(Context& context, const op::NormBackward<Bf16>& args) {
  const NormTiling tiling(args.shape, std::min<int64_t>(context.multiprocessors, most_norm_parts(args.shape.rows)));
  clear_maximum(context, args.maximum);
  launch(context, "launching a norm's backward pass",
         tiling.held ? norm_backward_kernel<kBf16Pack> : norm_backward_kernel<1>, tiling.blocks, tiling.block, args);
  if (args.d_weight == nullptr) return;
  add_partial_sums(
      context,
      {{tiling.blocks, args.shape.width}, reinterpret_cast<const float*>(args.scratch), args.d_weight, args.d_bias});
}

}  // namespace snug::cuda
