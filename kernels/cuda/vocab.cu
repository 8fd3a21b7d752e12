// The loss head on one chunk of rows, in three matmuls:
//   logits = hidden * weight^T;  loss = log_sum_exp(logits) - logits[target]
//   d_logits = (exp(logits - log_sum_exp) - one_hot(target)) * loss_scale * row_weight, written over the logits
//   d_hidden = d_logits * weight;  d_weight += d_logits^T * hidden
// With a soft cap, the softmax takes the capped logits, and d_logits has the cap's slope as a factor.
//
// Beside the matmuls, a block takes a row of logits in 16-byte packs, four in flight a thread. Both kernels are bound
// by memory: 2 bytes a logit for the statistics (which vocab_fused.cu computes in its matmul's epilogue instead), 4 for
// d_logits.
#include <cfloat>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/vocab_tiles.cuh"
#include "ops/matmul.hpp"
#include "ops/vocab.hpp"

namespace snug::cuda {
namespace {

constexpr int kInFlight = 4;

// One pass: a thread rescales its sum whenever its largest logit grows.
template <bool kCapped>
__global__ void __launch_bounds__(kBlockThreads) logit_statistics_kernel(op::VocabStatistics<Bf16> args) {
  const int64_t row = blockIdx.x;
  const Bf16* logits = args.logits + row * args.shape.padded_vocab;
  float largest = -FLT_MAX;
  float sum = 0;  // of exp(logit - largest)
  const SoftCap cap(args.shape.soft_cap);
  const auto fetch = [&](auto at) { return load(logits, at); };
  for_each_span<kBf16Pack, kInFlight>(whole_block(), args.shape.vocab, fetch,
                                      [&]<int N>(Span<N> at, const Bf16s<N>& z) {
                                        const Floats<N> x = map(at, [&](int i) { return kCapped ? cap(z[i]) : z[i]; });
                                        const float before = largest;
#pragma unroll
                                        for (int i = 0; i < N; ++i) largest = fmaxf(largest, x[i]);
                                        sum *= __expf(before - largest);
#pragma unroll
                                        for (int i = 0; i < N; ++i) sum += __expf(x[i] - largest);
                                      });

  const float row_largest = reduce_team(largest, [](float a, float b) { return fmaxf(a, b); });
  sum = sum_team(sum * __expf(largest - row_largest));
  if (threadIdx.x == 0) {
    const int32_t target = args.targets[row];
    args.log_sum_exp[row] = target == kNoTarget ? 0 : row_largest + logf(sum);
    args.target_logit[row] = target_logit_of(args, row, target);
  }
}

__global__ void __launch_bounds__(kBlockThreads) loss_sum_kernel(op::LossSum<Bf16> args) {
  double sum = 0;
  for (int64_t row = threadIdx.x; row < args.rows; row += kBlockThreads) {
    if (args.targets[row] != kNoTarget) sum += double{args.log_sum_exp[row]} - args.target_logit[row];
  }
  sum = sum_team(sum);
  if (threadIdx.x == 0) args.totals->loss += sum;
}

template <bool kCapped>
__global__ void __launch_bounds__(kBlockThreads)
    logit_gradients_kernel(op::VocabGradients<Bf16> args, bool skips_rows) {
  const int64_t row = blockIdx.x;
  Bf16* logits = args.logits + row * args.shape.padded_vocab;
  const int32_t target = args.targets[row];
  if (skips_rows && target == kNoTarget) return;
  const float log_sum_exp = args.log_sum_exp[row];
  const float scale = args.scalars->loss_scale * (args.row_weights != nullptr ? args.row_weights[row] : 1.0f);
  const int live_columns = target == kNoTarget ? 0 : args.shape.vocab;
  const SoftCap cap(args.shape.soft_cap);

  const auto fetch = [&]<int N>(Span<N> at) { return at.first < live_columns ? load(logits, at) : Bf16s<N>{}; };
  for_each_span<kBf16Pack, kInFlight>(whole_block(), args.shape.padded_vocab, fetch, [&](auto at, const auto& x) {
    store(logits, at, map(at, [&](int i) {
            const int column = static_cast<int>(at.first) + i;
            const float logit = kCapped ? cap(x[i]) : x[i], factor = kCapped ? scale * cap.slope(x[i]) : scale;
            const float gradient = (__expf(logit - log_sum_exp) - (column == target ? 1.0f : 0.0f)) * factor;
            return column < live_columns ? gradient : 0.0f;
          }));
  });
}

unsigned row_threads(const VocabShape& shape) { return threads_for_a_row(shape.padded_vocab, kBf16Pack * kInFlight); }

}  // namespace

template <>
void run(Context& context, const op::VocabStatistics<Bf16>& args) {
  const VocabShape& shape = args.shape;
  if (shape.kernel.family != KernelVariant::Family::library) return vocab_statistics_fused(context, args);
  run(context, op::Matmul<Bf16>{.shape = {.m = shape.rows,
                                          .n = shape.padded_vocab,
                                          .k = shape.width,
                                          .b_transposed = true,
                                          .kernel = shape.kernel},
                                .a = args.hidden,
                                .b = args.weight,
                                .out = args.logits,
                                .scratch = args.scratch});
  launch(context, "taking the logits' statistics",
         shape.soft_cap > 0 ? logit_statistics_kernel<true> : logit_statistics_kernel<false>, shape.rows,
         row_threads(shape), args);
}

template <>
void run(Context& context, const op::LossSum<Bf16>& args) {
  launch(context, "summing the loss", loss_sum_kernel, 1, kBlockThreads, args);
}

template <>
void run(Context& context, const op::VocabGradients<Bf16>& args) {
  const VocabShape& shape = args.shape;
  const bool skips_rows = shape.kernel == kSkipsRows;
  launch(context, "taking the logits' gradients",
         shape.soft_cap > 0 ? logit_gradients_kernel<true> : logit_gradients_kernel<false>, shape.rows,
         row_threads(shape), args, skips_rows);
  if (skips_rows) return vocab_gradients_skipping(context, args);
  const KernelVariant matmuls{KernelVariant::Family::library, shape.kernel.tiling};
  const MatmulShape to_hidden{.m = shape.rows, .n = shape.width, .k = shape.padded_vocab, .kernel = matmuls};
  if (args.d_hidden.dtype == DType::f32) {
    run(context, op::MatmulAdd<Bf16>{.shape = to_hidden,
                                     .a = args.logits,
                                     .b = args.weight,
                                     .sum = {.data = args.d_hidden.as<float>(), .overwrites = true},
                                     .scratch = args.scratch});
  } else {
    run(context, op::Matmul<Bf16>{.shape = to_hidden,
                                  .a = args.logits,
                                  .b = args.weight,
                                  .out = args.d_hidden.as<Bf16>(),
                                  .scratch = args.scratch});
  }
  if (args.d_weight.data == nullptr) return;
  run(context, op::MatmulAdd<Bf16>{.shape = {.m = shape.padded_vocab,
                                             .n = shape.width,
                                             .k = shape.rows,
                                             .a_transposed = true,
                                             .kernel = matmuls},
                                   .a = args.logits,
                                   .b = args.hidden,
                                   .sum = args.d_weight,
                                   .scratch = args.scratch});
}

}  // namespace snug::cuda
