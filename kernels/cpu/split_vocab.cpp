// Small kernels for a vocab that is split over ranks. They touch a few numbers a token, so one thread does them.
#include <algorithm>
#include <cmath>

#include "kernels/cpu/kernels.hpp"
#include "ops/vocab.hpp"

namespace snug::cpu {

template <>
void run(Context& /*context*/, const op::SliceIds<float>& args) {
  std::transform(args.ids, args.ids + args.rows, args.out, [&](int32_t id) {
    if (id == kNoTarget) return id;
    return id < args.first ? args.count : std::min(id - args.first, args.count);
  });
}

template <>
void run(Context& /*context*/, const op::VocabMerge<float>& args) {
  for (int64_t row = 0; row < args.rows; ++row) {
    const auto part = [&](int64_t slice, int which) -> double {
      return args.parts[(2 * slice + which) * args.rows + row];
    };
    double largest = part(0, 0);
    for (int64_t slice = 1; slice < args.slices; ++slice) largest = std::max(largest, part(slice, 0));
    double sum = 0;
    double target_logit = 0;
    for (int64_t slice = 0; slice < args.slices; ++slice) {
      sum += std::exp(part(slice, 0) - largest);
      target_logit += part(slice, 1);
    }
    args.log_sum_exp[row] = static_cast<float>(largest + std::log(sum));
    args.target_logit[row] = static_cast<float>(target_logit);
  }
}

}  // namespace snug::cpu
