// Two small kernels for a vocab that is split over ranks. Each gives a thread a row, and is bound by launch latency.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/packs.cuh"
#include "ops/vocab.hpp"

namespace snug::cuda {
namespace {

__global__ void __launch_bounds__(kBlockThreads) slice_ids_kernel(op::SliceIds<Bf16> args) {
  const int row = whole_grid().rank;
  if (row >= args.rows) return;
  const int32_t id = args.ids[row];
  const int32_t index = id - args.first;
  args.out[row] = id == kNoTarget ? kNoTarget : index >= 0 && index < args.count ? index : args.count;
}

__global__ void __launch_bounds__(kBlockThreads) merge_slices_kernel(op::VocabMerge<Bf16> args) {
  const int row = whole_grid().rank;
  if (row >= args.rows) return;
  const float* log_sums = args.parts + row;
  const float* target_logits = log_sums + args.rows;
  const int64_t stride = 2 * args.rows, end = args.slices * stride;

  float largest = log_sums[0];
  for (int64_t at = stride; at < end; at += stride) largest = fmaxf(largest, log_sums[at]);
  float sum = 0, target_logit = 0;
  for (int64_t at = 0; at < end; at += stride) {
    sum += expf(log_sums[at] - largest);
    target_logit += target_logits[at];
  }
  args.log_sum_exp[row] = largest + logf(sum);
  args.target_logit[row] = target_logit;
}

}  // namespace

template <>
void run(Context& context, const op::SliceIds<Bf16>& args) {
  launch(context, "finding ids in a slice", slice_ids_kernel, ceil_div(args.rows, kBlockThreads), kBlockThreads, args);
}

template <>
void run(Context& context, const op::VocabMerge<Bf16>& args) {
  launch(context, "merging the slices' statistics", merge_slices_kernel, ceil_div(args.rows, kBlockThreads),
         kBlockThreads, args);
}

}  // namespace snug::cuda
