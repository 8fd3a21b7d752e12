// DPO's loss, from a few numbers a row. One thread does it, in double precision.
#include "ops/dpo.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cpu/kernels.hpp"

namespace snug::cpu {
namespace {

// `first` is the pair's first row.
void add_pair(const op::DpoLoss<float>& args, int32_t pair, int64_t first) {
  double log_ratio = 0, reference = 0;
  for (int64_t row = first; row < args.shape.rows; ++row) {
    if (args.replies[row] >> 1 != pair) continue;
    const double log_probability = static_cast<double>(args.target_logit[row]) - args.log_sum_exp[row];
    log_ratio += args.replies[row] % 2 == 0 ? log_probability : -log_probability;
    reference += std::bit_cast<float>(args.references[row]);
  }
  log_ratio = static_cast<float>(log_ratio);
  const double margin = args.shape.beta * (log_ratio - reference);
  const double loss = std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin)));
  args.margins[pair] = static_cast<float>(margin);
  args.losses[pair] = static_cast<float>(loss);
  args.log_ratios[pair] += log_ratio;
  args.rewards[0] += margin > 0 ? 1 : 0;
  args.rewards[1] += margin;
  args.totals->loss += loss;
}

}  // namespace

template <>
void run(Context& /*context*/, const op::DpoLoss<float>& args) {
  const auto& [rows, pairs, beta] = args.shape;
  constexpr float kNotMet = -1;  // no loss is negative
  std::fill_n(args.margins, pairs, 0.0f);
  std::fill_n(args.losses, pairs, kNotMet);
  for (int64_t row = 0; row < rows; ++row) {
    const int32_t reply = args.replies[row];
    if (reply != kNoTarget && args.losses[reply / 2] == kNotMet) add_pair(args, reply / 2, row);
    if (args.row_weights == nullptr) continue;
    const double slope = reply == kNoTarget ? 0 : beta / (1 + std::exp(static_cast<double>(args.margins[reply / 2])));
    args.row_weights[row] = static_cast<float>(reply % 2 == 1 ? -slope : slope);
  }
  std::replace(args.losses, args.losses + pairs, kNotMet, 0.0f);
}

}  // namespace snug::cpu
