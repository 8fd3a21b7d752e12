// Counts the bytes of a guard gap that no longer hold the poison value. Gaps are short, so one thread reads them.
#include <algorithm>

#include "kernels/cpu/kernels.hpp"
#include "ops/runtime.hpp"

namespace snug::cpu {

template <>
void run(Context& /*context*/, const op::GuardCheck<float>& args) {
  *args.damaged += static_cast<int32_t>(args.bytes - std::count(args.gap, args.gap + args.bytes, kPoison));
}

}  // namespace snug::cpu
