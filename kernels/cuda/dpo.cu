// DPO's loss: margin = beta * (log_ratio - reference) for each pair, loss = -log(sigmoid(margin)), and for each row of
// a reply the weight +-beta * sigmoid(-margin).
//
// In the first kernel a block takes a pair, and looks for its rows among all of the micro-batch, which stay in L2. In
// the second a thread takes a row, and the first block also adds up the pairs. Both are bound by launch latency.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "ops/dpo.hpp"

namespace snug::cuda {
namespace {

__global__ void __launch_bounds__(kBlockThreads) pair_margins_kernel(op::DpoLoss<Bf16> args) {
  const int pair = blockIdx.x;
  double log_ratio = 0;  // each reply's sum is in the thousands, and only their difference counts
  float reference = 0;
  int rows = 0;
  for (int64_t row = threadIdx.x; row < args.shape.rows; row += kBlockThreads) {
    const int32_t reply = args.replies[row];
    if (reply != 2 * pair && reply != 2 * pair + 1) continue;
    const double cross_entropy = double{args.log_sum_exp[row]} - args.target_logit[row];
    log_ratio += reply == 2 * pair ? -cross_entropy : cross_entropy;
    reference += __int_as_float(args.references[row]);
    ++rows;
  }
  const auto rounded = static_cast<float>(sum_team(log_ratio));
  const float margin = args.shape.beta * (rounded - sum_team(reference));
  rows = sum_team(rows);
  if (threadIdx.x != 0) return;
  args.margins[pair] = margin;
  args.losses[pair] = rows == 0 ? 0 : log1pf(expf(-fabsf(margin))) - fminf(margin, 0);
  args.log_ratios[pair] += rounded;
}

__global__ void __launch_bounds__(kBlockThreads) row_weights_kernel(op::DpoLoss<Bf16> args) {
  if (const int64_t row = whole_grid().rank; args.row_weights != nullptr && row < args.shape.rows) {
    const int32_t reply = args.replies[row];
    const float beta = (reply & 1) == 0 ? args.shape.beta : -args.shape.beta;
    args.row_weights[row] = reply == kNoTarget ? 0 : beta / (1 + expf(args.margins[reply >> 1]));
  }
  if (blockIdx.x != 0) return;
  double loss = 0, margin = 0;
  int right = 0;
  for (int64_t pair = threadIdx.x; pair < args.shape.pairs; pair += kBlockThreads) {
    loss += args.losses[pair];
    margin += args.margins[pair];
    right += args.margins[pair] > 0 ? 1 : 0;
  }
  loss = sum_team(loss);
  margin = sum_team(margin);
  right = sum_team(right);
  if (threadIdx.x != 0) return;
  args.totals->loss += loss;
  args.rewards[0] += right;
  args.rewards[1] += margin;
}

}  // namespace

template <>
void run(Context& context, const op::DpoLoss<Bf16>& args) {
  launch(context, "taking the pairs' margins", pair_margins_kernel, args.shape.pairs, kBlockThreads, args);
  launch(context, "summing the pairs' losses", row_weights_kernel,
         args.row_weights != nullptr ? ceil_div(args.shape.rows, kBlockThreads) : 1, kBlockThreads, args);
}

}  // namespace snug::cuda
