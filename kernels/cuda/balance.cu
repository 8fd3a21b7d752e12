// The experts' balancing loss and their load.
//
// The tally gives a block one sequence and 8 experts, which are one sector of each row of probabilities. So the order
// of a sequence's sums does not depend on what shares its micro-batch. The other two kernels touch a few numbers a
// sequence, and are bound by launch latency.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "ops/experts.hpp"

namespace snug::cuda {
namespace {

constexpr int kStrip = 8;
constexpr int kTallyThreads = 512;
constexpr int kTeams = kTallyThreads / kStrip;

__device__ int length_without_padding(const int32_t* targets, int length) {
  __shared__ int longest;
  if (thread_in_block() == 0) longest = 0;
  __syncthreads();
  int own = 0;
  for (int index = thread_in_block(); index < length; index += kTallyThreads) {
    if (targets[index] != kNoTarget) own = index + 1;
  }
  own = __reduce_max_sync(kAllLanes, own);
  if (thread_in_block() % kLanes == 0) atomicMax(&longest, own);
  __syncthreads();
  return longest;
}

__global__ void __launch_bounds__(kTallyThreads) tally_kernel(op::RouterStats<Bf16> args) {
  const int experts = args.shape.experts, top_k = args.shape.top_k;
  const int64_t sequence = blockIdx.x, first_token = sequence * args.shape.length;
  const int first_expert = blockIdx.y * kStrip, expert = first_expert + threadIdx.x;
  const int length = length_without_padding(args.targets + first_token, args.shape.length);
  if (blockIdx.y == 0 && thread_in_block() == 0) args.lengths[sequence] = length;

  Floats<1> chosen{}, probability{};
  if (expert < experts) {
#pragma unroll 4
    for (int64_t token = first_token + threadIdx.y; token < first_token + length; token += kTeams) {
      probability[0] += args.probabilities[token * experts + expert];
      for (int choice = 0; choice < top_k; ++choice) chosen[0] += args.choices[token * top_k + choice] == expert;
    }
  }
  const auto add_up = [&](const Floats<1>& own, int half) {
    const int64_t strip = (2 * sequence + half) * experts + first_expert;
    sum_across_teams<kTallyThreads>(own, experts - first_expert, [&](Span<1> at, Floats<1> sum) {
      if (args.before != nullptr) sum += load(args.before + strip, at);
      store(args.stats + strip, at, sum);
    });
  };
  add_up(chosen, 0);
  add_up(probability, 1);
}

__global__ void __launch_bounds__(kBlockThreads) balance_kernel(op::BalanceLoss<Bf16> args) {
  const int64_t experts = args.shape.experts;
  const double weight = double{args.shape.coefficient} * args.scalars->sequence_scale;
  double loss = 0;
#pragma unroll 1
  for (int64_t index = threadIdx.x; index < args.shape.sequences * experts; index += kBlockThreads) {
    const int64_t sequence = index / experts;
    const float* chosen = args.stats + sequence * experts + index;
    const double rows = max(args.shape.layers * args.lengths[sequence], int64_t{1});  // padding has chosen nothing
    const double slope = *chosen / rows * experts / rows;
    loss += slope * chosen[experts];
    args.d_balance[index] = weight * slope;
  }
  loss = sum_team(loss);
  if (threadIdx.x == 0) args.totals->balance += loss;
}

__global__ void __launch_bounds__(kBlockThreads) load_sum_kernel(op::ExpertLoad<Bf16> args) {
  const int64_t experts = args.shape.columns, expert = whole_grid().rank;
  if (expert >= experts) return;
  double sum = 0;
#pragma unroll 4
  for (int64_t at = expert; at < args.shape.rows * 2 * experts; at += 2 * experts) {
    sum += args.stats[at] - (args.before != nullptr ? args.before[at] : 0);
  }
  args.load[expert] += sum;
}

}  // namespace

template <>
void run(Context& context, const op::RouterStats<Bf16>& args) {
  launch(context, "tallying the experts", tally_kernel,
         dim3(args.shape.sequences, ceil_div(args.shape.experts, kStrip)), dim3(kStrip, kTeams), args);
}

template <>
void run(Context& context, const op::BalanceLoss<Bf16>& args) {
  launch(context, "launching the balancing loss", balance_kernel, 1, kBlockThreads, args);
}

template <>
void run(Context& context, const op::ExpertLoad<Bf16>& args) {
  launch(context, "summing the experts' load", load_sum_kernel, ceil_div(args.shape.columns, kBlockThreads),
         kBlockThreads, args);
}

}  // namespace snug::cuda
