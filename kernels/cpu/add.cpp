// out = factor * x + y. One pass in even shares; bound by memory bandwidth, at 12 bytes an element.
#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"
#include "ops/elementwise.hpp"

namespace snug::cpu {

template <>
void run(Context& context, const op::Add<float>& args) {
  for_each_share(split_elements(context.machine.threads, args.count), [&](Share share) {
    const float factor = args.factor;
    if (args.y == nullptr) {
#pragma omp simd
      for (int64_t at = share.begin; at < share.end; ++at) args.out[at] = factor * args.x[at];
      return;
    }
#pragma omp simd
    for (int64_t at = share.begin; at < share.end; ++at) args.out[at] = factor * args.x[at] + args.y[at];
  });
}

}  // namespace snug::cpu
