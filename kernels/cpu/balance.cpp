// The experts' balancing loss and their load. A sequence is summed by one thread, in double and in the order of its
// tokens, so its sums do not depend on what shares its micro-batch.
#include <array>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/experts.hpp"

namespace snug::cpu {
namespace {

void tally_sequence(const op::RouterStats<float>& args, int64_t sequence) {
  const int64_t experts = args.shape.experts;
  const int64_t top_k = args.shape.top_k;
  const int64_t first = sequence * args.shape.length;
  int64_t end = first + args.shape.length;
  while (end > first && args.targets[end - 1] == kNoTarget) --end;
  args.lengths[sequence] = static_cast<int32_t>(end - first);

  std::array<double, 2 * kMostExperts> sums{};
  for (int64_t token = first; token < end; ++token) {
    for (int64_t choice = 0; choice < top_k; ++choice) ++sums[args.choices[token * top_k + choice]];
    for (int64_t expert = 0; expert < experts; ++expert) {
      sums[experts + expert] += args.probabilities[token * experts + expert];
    }
  }
  for (int64_t column = 0; column < 2 * experts; ++column) {
    const int64_t at = sequence * 2 * experts + column;
    args.stats[at] = static_cast<float>(sums[column] + (args.before != nullptr ? args.before[at] : 0));
  }
}

}  // namespace

template <>
void run(Context& context, const op::RouterStats<float>& args) {
  const RoutingShape& shape = args.shape;
  for_each_share(split_rows(context.machine.threads, shape.sequences, shape.length * shape.experts), [&](Share share) {
    for (int64_t sequence = share.begin; sequence < share.end; ++sequence) tally_sequence(args, sequence);
  });
}

template <>
void run(Context& /*context*/, const op::BalanceLoss<float>& args) {
  const int64_t experts = args.shape.experts;
  const double weight = double{args.shape.coefficient} * args.scalars->sequence_scale;
  for (int64_t sequence = 0; sequence < args.shape.sequences; ++sequence) {
    const float* chosen = args.stats + sequence * 2 * experts;
    const float* probabilities = chosen + experts;
    const auto rows = static_cast<double>(args.shape.layers * args.lengths[sequence]);
    const double per_choice = rows > 0 ? static_cast<double>(experts) / (rows * rows) : 0;
    double loss = 0;
    for (int64_t expert = 0; expert < experts; ++expert) {
      loss += per_choice * chosen[expert] * probabilities[expert];
      args.d_balance[sequence * experts + expert] = static_cast<float>(weight * per_choice * chosen[expert]);
    }
    args.totals->balance += loss;
  }
}

template <>
void run(Context& /*context*/, const op::ExpertLoad<float>& args) {
  const int64_t experts = args.shape.columns;
  for (int64_t sequence = 0; sequence < args.shape.rows; ++sequence) {
    for (int64_t expert = 0; expert < experts; ++expert) {
      const int64_t at = sequence * 2 * experts + expert;
      args.load[expert] += args.stats[at] - (args.before != nullptr ? args.before[at] : 0);
    }
  }
}

}  // namespace snug::cpu
