// Small kernels that let LoRA train a few rows of a frozen table.
//
// put_rows gives a block a row, which it copies by elements so that any width will do. find_ids gives a thread an id.
// Both are bound by launch latency.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/packs.cuh"
#include "ops/lora.hpp"

namespace snug::cuda {
namespace {

__global__ void __launch_bounds__(kBlockThreads) put_rows_kernel(op::PutRows<Bf16> args) {
  const int32_t id = args.list.ids[blockIdx.x];
  if (id == kNoTarget) return;
  const Bf16* from = args.rows + blockIdx.x * args.width;
  Bf16* to = args.table + id * args.width;
  for (int64_t column = threadIdx.x; column < args.width; column += kBlockThreads) to[column] = from[column];
}

__global__ void __launch_bounds__(kBlockThreads) find_ids_kernel(op::FindIds<Bf16> args) {
  const int row = whole_grid().rank;
  if (row >= args.rows) return;
  const int32_t id = args.ids[row];
  int32_t index = 0;
  while (index < args.list.count && args.list.ids[index] != id) ++index;
  args.out[row] = id == kNoTarget ? kNoTarget : index;
}

}  // namespace

template <>
void run(Context& context, const op::PutRows<Bf16>& args) {
  launch(context, "putting trained rows into their table", put_rows_kernel, args.list.count, kBlockThreads, args);
}

template <>
void run(Context& context, const op::FindIds<Bf16>& args) {
  launch(context, "finding ids in a list", find_ids_kernel, ceil_div(args.rows, kBlockThreads), kBlockThreads, args);
}

}  // namespace snug::cuda
