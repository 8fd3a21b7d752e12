// Small kernels that let LoRA train a few rows of a frozen table. One thread does them.
#include <algorithm>

#include "kernels/cpu/kernels.hpp"
#include "ops/lora.hpp"

namespace snug::cpu {

template <>
void run(Context& /*context*/, const op::PutRows<float>& args) {
  for (int row = 0; row < args.list.count; ++row) {
    const int32_t id = args.list.ids[row];
    if (id != kNoTarget) std::copy_n(args.rows + row * args.width, args.width, args.table + id * args.width);
  }
}

template <>
void run(Context& /*context*/, const op::FindIds<float>& args) {
  const int32_t* listed = args.list.ids;
  std::transform(args.ids, args.ids + args.rows, args.out, [&](int32_t id) {
    return id == kNoTarget ? id : static_cast<int32_t>(std::find(listed, listed + args.list.count, id) - listed);
  });
}

}  // namespace snug::cpu
